package worker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Beam lets a runner drop a finalization. A finalization counts as dropped when a
// bundle of the same task that ended overtakenAfter later has been finalized, or
// else after forgottenAfter, which is longer than a stalled checkpoint usually
// lasts.
const (
	overtakenAfter = 10 * time.Second
	forgottenAfter = 10 * time.Minute
)

// commits follows a worker's bundles from their end to their commit. Beam's
// hook lock guards it.
type commits struct {
	clock       uint64
	unfinalized map[string]*Bundle
	// uncovered are each task's bundles that were finalized, but perhaps by a
	// checkpoint that lacks their output.
	uncovered map[string][]*Bundle
	swept     time.Time
}

func (t *commits) tick() uint64 {
	t.clock++
	return t.clock
}

// succeed reports whether the runner must finalize b. A bundle that is
// selfContained gave the runner nothing to keep, so no checkpoint can make it safer.
func (t *commits) succeed(b *Bundle, id string, harnessWaits, selfContained bool) bool {
	b.harnessWaits = harnessWaits
	awaited := len(b.onOutcome) > 0
	if selfContained && !b.keepsState && !b.Runner.FinalizesAtOnce {
		b.decide(true)
	}
	b.end(true)
	// A bundle that is committed already is still finalized, to show that earlier
	// bundles are covered.
	if !harnessWaits && !awaited {
		return false
	}
	if t.unfinalized == nil {
		t.unfinalized, t.uncovered = map[string]*Bundle{}, map[string][]*Bundle{}
	}
	if b.ended.Sub(t.swept) >= overtakenAfter {
		t.swept = b.ended
		t.abandon(func(old *Bundle) bool { return b.ended.Sub(old.ended) >= forgottenAfter })
	}
	t.unfinalized[id] = b
	return true
}

func (t *commits) abandon(dropped func(*Bundle) bool) {
	for id, b := range t.unfinalized {
		if dropped(b) {
			delete(t.unfinalized, id)
			b.decide(false)
		}
	}
}

// finalize commits what is safe now that bundle id is finalized, and reports
// whether the harness expects the request too.
//
// When a checkpoint completes, Flink finalizes every bundle that has ended,
// even one that ended after the checkpoint's barrier. So there a bundle is
// committed one checkpoint later: when a bundle that began after its
// finalization is finalized in turn. That must be a bundle of the same task,
// since each task hears of a checkpoint in its own time.
//
// A drain gives up the checkpoints that are under way, so a bundle that began after
// it is finalized by the drain's own savepoint. That savepoint follows every write
// of the job.
func (t *commits) finalize(id string) (harnessWaits bool) {
	b, ok := t.unfinalized[id]
	if !ok {
		return false
	}
	delete(t.unfinalized, id)
	if b.Runner.FinalizesAtOnce {
		b.decide(true)
		t.abandonOvertakenBy(b)
		return b.harnessWaits
	}
	if b.afterDrain {
		for _, last := range slices.Concat(t.uncovered[b.task], slices.Collect(maps.Values(t.unfinalized)), []*Bundle{b}) {
			if last.task == b.task {
				last.decide(true)
			}
		}
		return b.harnessWaits
	}
	earlier, covered := t.uncovered[b.task], 0
	for ; covered < len(earlier) && earlier[covered].finalized < b.began; covered++ {
		earlier[covered].decide(true)
	}
	if covered > 0 {
		// Judge by the previous checkpoint's bundles only, since this checkpoint's are
		// finalized in any order.
		t.abandonOvertakenBy(earlier[covered-1])
	}
	b.finalized = t.tick()
	t.uncovered[b.task] = append(slices.Delete(earlier, 0, covered), b)
	return b.harnessWaits
}

func (t *commits) abandonOvertakenBy(b *Bundle) {
	t.abandon(func(old *Bundle) bool { return old.task == b.task && b.ended.Sub(old.ended) >= overtakenAfter })
}

type outputKey struct{}

// WatchOutput returns the context for a harness whose caller promises to call
// sent, before the bundle ends, whenever a bundle gives the runner bytes of
// elements, timers or state. The other bundles, such as all of a relay's, need
// not wait for a checkpoint.
func WatchOutput(ctx context.Context) (_ context.Context, sent func(bundle string, bytes int)) {
	bundles := new(sync.Map)
	return context.WithValue(ctx, outputKey{}, bundles), func(bundle string, bytes int) {
		total, _ := bundles.LoadOrStore(bundle, new(atomic.Int64))
		total.(*atomic.Int64).Add(int64(bytes))
	}
}

// takeOutput returns what a bundle that has ended gave the runner, and forgets it.
// The result nothing is true only if the bundle is known to have given no bytes.
func takeOutput(ctx context.Context, bundle string) (bytes int, nothing bool) {
	bundles, watched := ctx.Value(outputKey{}).(*sync.Map)
	if !watched {
		return 0, false
	}
	if total, sent := bundles.LoadAndDelete(bundle); sent {
		return int(total.(*atomic.Int64).Load()), false
	}
	return 0, true
}
