// Package calls calls a function for many elements at once, alone or in batches:
// in order for each ordering key, within a timeout and a rate, and again after an error.
package calls

import (
	"context"
	"errors"
	"runtime"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/outage"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
)

// Config is how a pool calls its function.
type Config struct {
	// Name names the function in metrics and logs.
	Name string
	// Step is filled in by the worker.
	Step                   status.StepID `json:"-"`
	Concurrency, BatchSize int
	Timeout                time.Duration
	outage.Patience
	// Spacing is the least time between the starts of calls, on average.
	Spacing time.Duration
}

// Func is what a pool calls. It returns no values, or one for each call. It
// must not panic, nor change the calls.
type Func[Tag any] func(context.Context, []*Call[Tag]) (values []any, err error)

// ErrSkip from a [Func] ends its elements with no value and no failure.
var ErrSkip = errors.New("the message is filtered out")

// PermanentError from a [Func] says that some element is at fault, and that no retry can help it.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// Call is one element on its way through a pool, however often it is tried.
type Call[Tag any] struct {
	Tag   Tag
	Key   Key
	Bytes int
	// LongestPatience, if set, shortens that of the Config.
	LongestPatience time.Duration
	// Value and Err are the outcome, once [Group.Take] has returned the call. It may have neither.
	Value    any
	HasValue bool
	Err      error

	group *Group[Tag]
	added time.Time
	// inBatch is false while the call waits in line, or behind its key.
	tried, inBatch bool
	// failed says that a try of the call has failed, so that it counts in [Pool.retrying].
	failed bool
	// next is the call that follows in the same ordering key.
	next *Call[Tag]
}

// Key is an ordering key. One with no Name orders nothing.
type Key struct{ Subscription, Name string }

// try is one run of the function, for a batch or for its probe.
type try[Tag any] struct {
	batch  *batch[Tag]
	calls  []*Call[Tag]
	began  time.Time
	cohort *cohort
}

// Pool runs calls. It has a goroutine only for each call that is running, so an
// element that waits for its turn or for a retry holds up no other.
type Pool[Tag any] struct {
	config  Config
	fn      Func[Tag]
	metrics *metrics.Process
	ctx     context.Context
	cancel  context.CancelFunc
	// unconcluded counts the tries, for Close.
	unconcluded sync.WaitGroup

	mu sync.Mutex
	// fresh are the calls in no batch yet. again are the batches that are due for a
	// retry, and halves the halves of failed batches, not yet tried.
	fresh         queue[*Call[Tag]]
	again, halves queue[*batch[Tag]]
	retryNext     bool
	// lastOfKey has each key with an unfinished call, and the newest of them.
	lastOfKey map[Key]*Call[Tag]
	// tries are those that are running, and count against the concurrency. abandoned
	// counts the tries that were written off, and have not returned.
	tries      map[*try[Tag]]struct{}
	abandoned  int
	hanging    int // The tries whose batches timed out before.
	unfinished int
	// retrying counts the unfinished calls that have failed.
	retrying             int
	lastStart, succeeded time.Time
	cohort               *cohort
	// longest is the time of the slowest call that has succeeded.
	longest time.Duration
	// pacer starts the next call, at pacerDue, when it is too soon now.
	pacer    *time.Timer
	pacerDue time.Time

	guard    outage.Guard
	report   outage.Report
	throttle throttle
	probes   probes
	// failure is a fault of the function itself, after which no call starts.
	failure error
}

// NewPool returns a pool whose calls have the values of ctx, and are cancelled
// when it ends. End the pool with [Pool.Close].
func NewPool[Tag any](ctx context.Context, config Config, fn Func[Tag]) *Pool[Tag] {
	p := &Pool[Tag]{
		config: config, fn: fn, metrics: metrics.ForProcess(config.Name), report: outage.Report{Name: config.Name, Step: config.Step},
		lastOfKey: map[Key]*Call[Tag]{}, tries: map[*try[Tag]]struct{}{},
	}
	p.ctx, p.cancel = context.WithCancel(ctx)
	go p.writeOffOverdue()
	go p.watchCalls()
	return p
}

// Close cancels the calls, and waits for them to return or for ctx to end. It does
// not wait for calls that were written off, which have been counted as abandoned.
func (p *Pool[Tag]) Close(ctx context.Context) error {
	p.mu.Lock()
	p.cancel()
	p.metrics.Unfinished.Sub(float64(p.unfinished))
	p.unfinished = 0
	p.report.Close()
	p.mu.Unlock()
	returned := make(chan struct{})
	go func() {
		p.unconcluded.Wait()
		close(returned)
	}()
	select {
	case <-returned:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startCalls starts as many calls as may start now. The lock must be held.
func (p *Pool[Tag]) startCalls(now time.Time) {
	for {
		t := p.nextTry(now)
		if t == nil {
			return
		}
		go p.run(t)
	}
}

// run makes one call, and then others for as long as some are ready.
func (p *Pool[Tag]) run(t *try[Tag]) {
	for t != nil {
		p.metrics.Running.Inc()
		pprof.SetGoroutineLabels(t.cohort.labels)
		ctx, cancel := context.WithTimeout(p.ctx, p.config.Timeout)
		values, err := p.fn(ctx, t.calls)
		cancel()
		now := time.Now()
		p.metrics.Running.Dec()
		p.metrics.CallSeconds.Observe(now.Sub(t.began).Seconds())

		p.mu.Lock()
		if _, counts := p.tries[t]; counts {
			p.conclude(t, values, err, now)
		} else {
			p.abandoned--
		}
		if t = p.nextTry(now); t != nil {
			p.startCalls(now)
		}
		p.mu.Unlock()
		// Calls that only compute would otherwise take 10 ms each in turn, and keep
		// the goroutines that read and ack waiting for seconds.
		runtime.Gosched()
	}
}
