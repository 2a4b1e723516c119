package worker

import (
	"context"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/steps"
)

// Bundle is one bundle on its way through a worker. Its methods are for the
// goroutine that runs the bundle. The functions given to them may run under
// Beam's process-wide hook lock, and so must not block or log.
type Bundle struct {
	// Runner describes the runner that sent the bundle.
	Runner runner.Traits
	// Steps names the user's steps. It is nil in a worker that Beam has started.
	Steps *steps.Worker
	// Subscription is set by a source in the bundle, to label what follows it.
	Subscription string
	// Sent is how many bytes of output the bundle gave the runner. It is set when the
	// bundle ends.
	Sent int

	worker    *worker
	task      string // the bundle descriptor, of which each Flink subtask has its own
	onEnd     []func(succeeded bool)
	onOutcome []func(committed bool)
	locals    store

	// began and finalized are ticks of the worker's commits.clock.
	began, finalized uint64
	ended            time.Time
	// harnessWaits is set if some DoFn registered a callback with Beam itself.
	harnessWaits bool
	// afterDrain says that the bundle began once Flink was draining the job.
	afterDrain bool
	// keepsState says that only a checkpoint commits the bundle, even if it has no output.
	keepsState bool
	// failedRow describes the row on which a step has failed, if one has.
	failedRow string
}

// Current is [BundleOf], with an error in place of nil.
func Current(ctx context.Context) (*Bundle, error) {
	if b := BundleOf(ctx); b != nil {
		return b, nil
	}
	return nil, errNoHarness
}

// BundleOf returns the bundle that a DoFn's context belongs to. It is nil on a
// runner without an SDK harness, which [Open] refuses.
func BundleOf(ctx context.Context) *Bundle {
	b, _ := ctx.Value(bundleKey{}).(*Bundle)
	return b
}

// OnEnd has f called when the bundle has ended, before the runner hears of it.
func (b *Bundle) OnEnd(f func(succeeded bool)) { b.onEnd = append(b.onEnd, f) }

// OnOutcome has f called, for a bundle that has succeeded, once the runner has committed
// its output, or has clearly dropped its finalization. That may be never. The DoFn
// must declare a beam.BundleFinalization parameter, or Prism finalizes nothing.
func (b *Bundle) OnOutcome(f func(committed bool)) { b.onOutcome = append(b.onOutcome, f) }

// OnCheckpoint has f called once a checkpoint is sure to hold the bundle, even if
// the bundle had no output.
func (b *Bundle) OnCheckpoint(f func()) {
	b.keepsState = true
	b.OnOutcome(func(committed bool) {
		if committed {
			f()
		}
	})
}

// decide gives the bundle its outcome, unless it has one.
func (b *Bundle) decide(committed bool) {
	for _, f := range b.onOutcome {
		f(committed)
	}
	b.onOutcome = nil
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

// Draining is closed when the job's sources must stop reading.
func (b *Bundle) Draining() <-chan struct{} { return b.worker.draining }

// Job returns the job that the bundle belongs to.
func (b *Bundle) Job() *Job { return b.worker.job }
