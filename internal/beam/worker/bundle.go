package worker

import (
	"context"
	"slices"
	"sync/atomic"
)

// Bundle is one bundle on its way through a worker. Its methods are for the
// goroutine that runs the bundle. The functions given to them run under Beam's
// process-wide hook lock, and must not block.
type Bundle struct {
	// Subscription is set by a source in the bundle, to label what follows it.
	Subscription string
	// FollowsEarlier makes the commit come no sooner than those of the bundles
	// before it, even if this one gives the runner nothing.
	FollowsEarlier bool

	worker     *worker
	onPrism    bool
	task       string // the bundle descriptor, of which each Flink subtask has its own
	onEnd      []func(succeeded bool)
	onCommit   []func()
	onFinalize []func()

	// began and finalized are ticks of the worker's bundles.clock.
	began, finalized uint64
	// harnessWaits is set if some DoFn registered a callback with Beam itself.
	harnessWaits bool
}

// BundleOf returns the bundle that a DoFn's context belongs to. It is nil on a
// runner without an SDK harness, which [Open] refuses.
func BundleOf(ctx context.Context) *Bundle {
	b, _ := ctx.Value(bundleKey{}).(*Bundle)
	return b
}

// OnEnd has f called when the bundle has ended, before the runner hears of it.
func (b *Bundle) OnEnd(f func(succeeded bool)) { b.onEnd = append(b.onEnd, f) }

// OnCommit has f called once the runner has committed the bundle's output,
// which may be never. The DoFn must declare a beam.BundleFinalization
// parameter, or Prism finalizes nothing.
func (b *Bundle) OnCommit(f func()) { b.onCommit = append(b.onCommit, f) }

// OnFinalize has f called when the runner finalizes the bundle, which may be
// never. Flink does so at the next checkpoint that completes.
func (b *Bundle) OnFinalize(f func()) { b.onFinalize = append(b.onFinalize, f) }

// OnPrism reports whether the runner is Prism, which commits a bundle at once,
// in memory, and runs a whole job on one worker.
func (b *Bundle) OnPrism() bool { return b.onPrism }

// Doomed reports whether some bundle of this job has failed on Prism. Prism then
// drops that bundle's input and may advance watermarks before it ends the job,
// so a watermark no longer proves that earlier work was done.
func (b *Bundle) Doomed() bool { return b.onPrism && b.worker.bundles.failed.Load() }

// Progress records that the job got work done, which resets its count of restarts.
func (b *Bundle) Progress() { b.worker.job.progressed.Store(true) }

// Draining is closed when the job's sources must stop reading.
func (b *Bundle) Draining() <-chan struct{} { return b.worker.draining }

// Job returns the job that the bundle belongs to.
func (b *Bundle) Job() *Job { return b.worker.job }

// bundles follows a worker's bundles from their start to their commit. Beam's
// hook lock guards it.
type bundles struct {
	clock       uint64
	unfinalized map[string]*Bundle
	// uncovered are each task's bundles that were finalized, but perhaps by a
	// checkpoint that lacks their output.
	uncovered map[string][]*Bundle
	failed    atomic.Bool
}

func (t *bundles) tick() uint64 {
	t.clock++
	return t.clock
}

func (t *bundles) begin(onPrism bool, task string) *Bundle {
	return &Bundle{onPrism: onPrism, task: task, began: t.tick()}
}

func (t *bundles) fail(b *Bundle) {
	t.failed.Store(true)
	b.end(false)
}

// succeed reports whether the runner must finalize b. A bundle that is
// selfContained gave the runner nothing to keep, so no checkpoint can make it safer.
func (t *bundles) succeed(b *Bundle, id string, harnessWaits, selfContained bool) bool {
	b.end(true)
	b.harnessWaits = harnessWaits
	waiting := len(b.onCommit)+len(b.onFinalize) > 0
	if selfContained && !b.FollowsEarlier && !b.onPrism {
		b.commit()
	}
	// Even then it is finalized, to show that earlier bundles are covered.
	if !harnessWaits && !waiting {
		return false
	}
	if t.unfinalized == nil {
		t.unfinalized, t.uncovered = map[string]*Bundle{}, map[string][]*Bundle{}
	}
	t.unfinalized[id] = b
	return true
}

// finalize commits what is safe now that bundle id is finalized, and reports
// whether the harness expects the request too.
//
// When a checkpoint completes, Flink finalizes every bundle that has ended,
// even one that ended after the checkpoint's barrier. So except on Prism a
// bundle is committed one checkpoint later: when a bundle that began after its
// finalization is finalized in turn. That must be a bundle of the same task,
// since each task hears of a checkpoint in its own time.
func (t *bundles) finalize(id string) (harnessWaits bool) {
	b, ok := t.unfinalized[id]
	if !ok {
		return false
	}
	delete(t.unfinalized, id)
	for _, f := range b.onFinalize {
		f()
	}
	b.onFinalize = nil
	if b.onPrism {
		b.commit()
		return b.harnessWaits
	}
	earlier, covered := t.uncovered[b.task], 0
	for ; covered < len(earlier) && earlier[covered].finalized < b.began; covered++ {
		earlier[covered].commit()
	}
	b.finalized = t.tick()
	t.uncovered[b.task] = append(slices.Delete(earlier, 0, covered), b)
	return b.harnessWaits
}

func (b *Bundle) end(succeeded bool) {
	for _, f := range b.onEnd {
		f(succeeded)
	}
	b.onEnd = nil
}

func (b *Bundle) commit() {
	for _, f := range b.onCommit {
		f()
	}
	b.onCommit = nil
}
