package worker

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"

	"github.com/beampubsub/beampubsub/shutdown"
)

// DefaultBudget leaves a third of Kubernetes' default grace period to spare.
const DefaultBudget = 20 * time.Second

// Job is the handle on the workers that are started with its context: one
// attempt of a pipeline, or everything that a worker pool runs.
//
// A stop's budget is spent in order. Bundles in flight may take 70% of it,
// publishers may go on to 80%, and the rest is kept for the subscribers' acks
// and nacks.
type Job struct {
	budget     time.Duration
	progressed atomic.Bool
	// cancelledCalls is set when a stop has failed a bundle by cancelling its calls.
	cancelledCalls atomic.Bool
	halted         atomic.Bool
	lastAttempts   atomic.Bool
	// handingBack is closed by handBack.
	handingBack chan struct{}
	handBack    func()
	activity    activity
	lasting     *Lasting
	// restartsHere says that a failure starts another attempt in this process.
	restartsHere bool

	mu        sync.Mutex
	deadline  time.Time // of the stop, once one has begun
	draining  bool
	workers   map[*worker]struct{}
	abandoned error // of the latest worker that abandoned a close
}

type jobKey struct{}

// NewJob returns a job whose every stop takes at most budget.
func NewJob(budget time.Duration) *Job {
	j := &Job{budget: budget, lasting: new(Lasting), workers: map[*worker]struct{}{}, handingBack: make(chan struct{})}
	j.handBack = sync.OnceFunc(func() { close(j.handingBack) })
	return j
}

// Attach returns a context under which every harness belongs to j.
func (j *Job) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, jobKey{}, j)
}

func jobOf(ctx context.Context) *Job {
	if j, ok := ctx.Value(jobKey{}).(*Job); ok {
		return j
	}
	return NewJob(DefaultBudget)
}

// Budget returns the time that a stop may take.
func (j *Job) Budget() time.Duration { return j.budget }

// Progress records that the job got work done, which resets its count of restarts.
func (j *Job) Progress() { j.progressed.Store(true) }

// Progressed reports whether Progress was called.
func (j *Job) Progressed() bool { return j.progressed.Load() }

// NoteLastAttempts says that the job holds messages that have few attempts left under a dead-letter policy.
func (j *Job) NoteLastAttempts() { j.lastAttempts.Store(true) }

// HoldsLastAttempts reports whether NoteLastAttempts was called.
func (j *Job) HoldsLastAttempts() bool { return j.lastAttempts.Load() }

// StartBudget starts the stop's budget, unless it has begun. It returns the time
// at which to give up waiting for the job and call Close, and the time at which
// the budget ends.
func (j *Job) StartBudget() (giveUp, deadline time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.deadline.IsZero() {
		j.deadline = time.Now().Add(j.budget)
	}
	return j.deadline.Add(-j.budget * 3 / 10), j.deadline
}

// RenewBudget gives the next stop a whole budget. It does nothing once ctx has
// ended, since that stop has then been asked for.
func (j *Job) RenewBudget(ctx context.Context) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if ctx.Err() == nil {
		j.deadline = time.Time{}
	}
}

// Drain tells sources to stop reading, and calls StartBudget.
func (j *Job) Drain() (giveUp, deadline time.Time) {
	giveUp, deadline = j.StartBudget()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.draining = true
	for w := range j.workers {
		w.drain()
	}
	return giveUp, deadline
}

// Stopping reports whether Drain has been called.
func (j *Job) Stopping() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.draining
}

// Forgive keeps Close from returning closes that were abandoned before now. It
// is for a job whose workers come and go with Flink's restarts.
func (j *Job) Forgive() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.abandoned = nil
}

func subscribersShare(budget time.Duration) time.Duration { return budget / 5 }

// Close closes the clients of every worker, within what Drain left of the
// budget, or within a whole budget without Drain. It returns the closes that
// were abandoned, now or when a worker ended earlier.
func (j *Job) Close() error {
	j.mu.Lock()
	workers := slices.Collect(maps.Keys(j.workers))
	j.mu.Unlock()
	var closing sync.WaitGroup
	for _, w := range workers {
		closing.Go(w.close)
	}
	closing.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.abandoned
}

func (j *Job) closeDeadline() time.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.deadline.IsZero() {
		return time.Now().Add(j.budget)
	}
	return j.deadline
}

func (j *Job) newWorker() *worker {
	w := &worker{job: j, draining: make(chan struct{}), clients: map[slot]func() (Client, error){}, closers: map[slot]closer{}}
	w.drain = sync.OnceFunc(func() { close(w.draining) })
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.draining {
		w.drain()
	}
	j.workers[w] = struct{}{}
	return w
}

// forget drops a closed worker. Of its errors only abandoned closes are kept. The
// others have been counted as unreported, so they must not be reported now.
func (j *Job) forget(w *worker, closeErr error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.workers, w)
	if overruns := Overruns(closeErr); overruns != nil {
		j.abandoned = overruns
	}
}

// Overruns returns the abandoned closes among the joined errors of err.
func Overruns(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var overruns []error
		for _, e := range joined.Unwrap() {
			overruns = append(overruns, Overruns(e))
		}
		return errors.Join(overruns...)
	}
	if errors.Is(err, shutdown.ErrAbandoned) {
		return err
	}
	return nil
}

// TimeForCalls returns how long users' calls may go on, once a stop has begun.
// They get half of its budget, which leaves their bundles time to end.
func (j *Job) TimeForCalls() time.Duration { return time.Until(j.closeDeadline()) - j.budget/2 }

// NoteCancelledCalls is for a step that is about to fail its bundle only because
// its calls were cancelled.
func (j *Job) NoteCancelledCalls() { j.cancelledCalls.Store(true) }

// CancelledCalls reports whether some step called [Job.NoteCancelledCalls].
func (j *Job) CancelledCalls() bool { return j.cancelledCalls.Load() }

// Outlasting returns a context with the values of a bundle's, for goroutines
// that outlast the bundle. Beam's metrics do nothing with it, since they belong
// to the bundle's goroutine and would crash under concurrent use.
func Outlasting(ctx context.Context) context.Context {
	return withoutMetrics{context.WithoutCancel(ctx)}
}

type withoutMetrics struct{ context.Context }

var metricsPackage = reflect.TypeFor[metrics.Store]().PkgPath()

func (c withoutMetrics) Value(key any) any {
	if key != nil && reflect.TypeOf(key).PkgPath() == metricsPackage {
		return nil
	}
	return c.Context.Value(key)
}
