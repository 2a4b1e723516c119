package worker

import (
	"context"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
)

// Bundle is one bundle on its way through a worker. Its methods are for the
// goroutine that runs the bundle. The functions given to them may run under
// Beam's process-wide hook lock, and so must not block or log.
type Bundle struct {
	// Runner describes the runner that sent the bundle.
	Runner runner.Traits
	// Subscription is set by a source in the bundle, to label what follows it.
	Subscription string
	// FollowsEarlier makes the commit come no sooner than those of the bundles
	// before it, even if this one gives the runner nothing.
	FollowsEarlier bool
	// Ordered is set by a source before it emits from an ordered subscription.
	Ordered bool
	// DeferFor is how long the source can wait for a [Bundle.Defer] to be settled,
	// and is known by FinishBundle. While it is zero, a write must be safe by the
	// bundle's end.
	DeferFor time.Duration

	worker     *worker
	task       string // the bundle descriptor, of which each Flink subtask has its own
	onEnd      []func(succeeded bool)
	onFinalize []func()
	locals     map[string]any

	// began and finalized are ticks of the worker's commits.clock.
	began, finalized uint64
	ended            time.Time
	// harnessWaits is set if some DoFn registered a callback with Beam itself.
	harnessWaits bool

	// mu guards the outcome, since a deferral is settled from any goroutine.
	mu                   sync.Mutex
	onCommit, onAbandon  []func()
	deferrals            int // not yet settled
	deferred             bool
	committed, abandoned bool
}

// BundleOf returns the bundle that a DoFn's context belongs to. It is nil on a
// runner without an SDK harness, which [Open] refuses.
func BundleOf(ctx context.Context) *Bundle {
	b, _ := ctx.Value(bundleKey{}).(*Bundle)
	return b
}

// OnEnd has f called when the bundle has ended, before the runner hears of it.
func (b *Bundle) OnEnd(f func(succeeded bool)) { b.onEnd = append(b.onEnd, f) }

// OnCommit has f called once the runner has committed the bundle's output and
// every deferral is safe, which may be never. The DoFn must declare a
// beam.BundleFinalization parameter, or Prism finalizes nothing.
func (b *Bundle) OnCommit(f func()) {
	b.change(func() { b.onCommit = append(b.onCommit, f) })
}

// OnAbandon has f called once it is clear that a bundle will not be committed,
// although it has not failed: the runner has dropped its finalization, or a
// deferral has turned out unsafe.
func (b *Bundle) OnAbandon(f func()) {
	b.change(func() { b.onAbandon = append(b.onAbandon, f) })
}

// OnFinalize has f called when the runner finalizes the bundle, which may be
// never. Flink does so at the next checkpoint that completes.
func (b *Bundle) OnFinalize(f func()) { b.onFinalize = append(b.onFinalize, f) }

// Defer lets a step that is fused with the source finish its write after the
// bundle has ended. The source keeps the bundle's messages, outside its flow
// control, until settle is called: it acks them if they are safe, and hands them
// back if not. Any goroutine may call settle; only its first call counts.
func (b *Bundle) Defer() (settle func(safe bool)) {
	b.change(func() { b.deferrals, b.deferred = b.deferrals+1, true })
	var once sync.Once
	return func(safe bool) {
		once.Do(func() {
			b.change(func() { b.deferrals, b.abandoned = b.deferrals-1, b.abandoned || !safe })
		})
	}
}

// Deferred reports whether some step has called [Bundle.Defer].
func (b *Bundle) Deferred() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.deferred
}

// change applies a change to the bundle's outcome and, if that decides it,
// calls those who wait for it.
func (b *Bundle) change(apply func()) {
	b.mu.Lock()
	apply()
	var waiting []func()
	switch {
	case b.abandoned:
		waiting, b.onCommit, b.onAbandon = b.onAbandon, nil, nil
	case b.committed && b.deferrals == 0:
		waiting, b.onCommit, b.onAbandon = b.onCommit, nil, nil
	}
	b.mu.Unlock()
	for _, f := range waiting {
		f()
	}
}

func (b *Bundle) commit() { b.change(func() { b.committed = true }) }

// abandon does nothing to a bundle that is committed already, as one that gave
// the runner nothing is.
func (b *Bundle) abandon() { b.change(func() { b.abandoned = b.abandoned || !b.committed }) }

func (b *Bundle) awaited() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.onCommit)+len(b.onFinalize) > 0
}

func (b *Bundle) end(succeeded bool) {
	for _, f := range b.onEnd {
		f(succeeded)
	}
	b.onEnd, b.ended = nil, time.Now()
}

// Doomed reports whether the job has been halted (see [Job.Halt]). Its
// watermarks then no longer prove that earlier work was done.
func (b *Bundle) Doomed() bool { return b.worker.job.halted.Load() }

// Progress records that the job got work done, which resets its count of restarts.
func (b *Bundle) Progress() { b.worker.job.progressed.Store(true) }

// Draining is closed when the job's sources must stop reading.
func (b *Bundle) Draining() <-chan struct{} { return b.worker.draining }

// Job returns the job that the bundle belongs to.
func (b *Bundle) Job() *Job { return b.worker.job }
