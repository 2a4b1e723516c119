// Package shutdown closes anything within a budget, even if the thing being
// closed never returns.
//
// The budget is a context's deadline. A close that overruns it is abandoned:
// its goroutine is left behind with the pprof label "shutdown" set to the
// closer's name, its hard release runs, and the caller moves on.
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync/atomic"
	"time"
)

// A Closer closes one thing, once. Set its fields before the first close, and
// do not copy it afterwards.
type Closer struct {
	// Name says what is being closed, in errors, logs and goroutine profiles.
	Name string

	// Graceful finishes outstanding work. Its context ends with the budget,
	// but it need not heed that.
	Graceful func(context.Context) error

	// Release, if set, frees the thing by force: it cancels calls and closes
	// connections. It runs once Graceful has returned or been abandoned, on a
	// goroutine of its own, and nobody waits for it.
	Release func()

	// OnAbandoned, if set, is told of an overrun, and OnFailed of an error or
	// panic that came in time. They run on the goroutine that called for the
	// close, before that call returns, and must not block.
	OnAbandoned func(*AbandonedError)
	OnFailed    func(error)

	started atomic.Bool
}

// Close closes c, and returns no later than ctx ends. An overrun gives an
// [*AbandonedError]. Later calls do nothing and return nil.
func (c *Closer) Close(ctx context.Context) error {
	return All(ctx, c)
}

// CloseWithin is Close with a budget that starts now.
func (c *Closer) CloseWithin(budget time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), budget)
	defer cancel()
	return c.Close(ctx)
}

// All closes the closers at once, within the one budget of ctx, and joins
// their errors.
func All(ctx context.Context, closers ...*Closer) error {
	var running []*closing
	for _, c := range closers {
		if c.started.CompareAndSwap(false, true) {
			running = append(running, start(ctx, c))
		}
	}
	var errs []error
	for _, r := range running {
		errs = append(errs, r.wait(ctx))
	}
	return errors.Join(errs...)
}

// InOrder closes all of first and then all of second, within the one budget of
// ctx. The last reserve of that budget is kept for second, however first fares.
func InOrder(ctx context.Context, reserve time.Duration, first, second []*Closer) error {
	firstCtx := ctx
	if deadline, ok := ctx.Deadline(); ok && len(second) > 0 {
		var cancel context.CancelFunc
		firstCtx, cancel = context.WithDeadline(ctx, deadline.Add(-reserve))
		defer cancel()
	}
	err := All(firstCtx, first...)
	return errors.Join(err, All(ctx, second...))
}

// closing is one run of a Closer's Graceful.
type closing struct {
	closer *Closer
	began  time.Time
	// decided is won either by Graceful returning in time or by the caller
	// giving up, so that both agree on which happened.
	decided atomic.Bool
	ended   chan struct{}
	// err and overran may be read once ended is closed.
	err     error
	overran bool
}

func start(ctx context.Context, c *Closer) *closing {
	r := &closing{closer: c, began: time.Now(), ended: make(chan struct{})}
	go pprof.Do(ctx, pprof.Labels("shutdown", c.Name), r.run)
	return r
}

func (r *closing) run(ctx context.Context) {
	defer close(r.ended)
	if r.closer.Graceful != nil {
		r.err = catch(func() error { return r.closer.Graceful(ctx) })
	}
	// A close that gives up because its budget ended has overrun it too.
	r.overran = r.err != nil && spent(ctx)
	if !r.decided.CompareAndSwap(false, true) || r.overran {
		r.overran = true
		if r.err != nil && !errors.Is(r.err, ctx.Err()) {
			// Close may be waiting for this goroutine, and must not wait for a blocked log.
			go slog.Warn("an abandoned close has ended", "closing", r.closer.Name, "error", r.err.Error())
		}
		return
	}
	r.release()
}

// spent reports whether the budget of ctx is over. It also reads the clock,
// since a call that was given ctx's deadline can fail an instant before ctx
// itself ends.
func spent(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

func (r *closing) wait(ctx context.Context) error {
	select {
	case <-r.ended:
	case <-ctx.Done():
		if r.decided.CompareAndSwap(false, true) {
			return r.abandon()
		}
		<-r.ended
	}
	if r.overran {
		return r.abandon()
	}
	if r.err == nil {
		return nil
	}
	if r.closer.OnFailed != nil {
		r.closer.OnFailed(r.err)
	}
	return fmt.Errorf("closing %s: %w", r.closer.Name, r.err)
}

func (r *closing) abandon() error {
	r.release()
	err := &AbandonedError{Name: r.closer.Name, Waited: time.Since(r.began), Ended: r.ended}
	if r.closer.OnAbandoned != nil {
		r.closer.OnAbandoned(err)
	}
	return err
}

func (r *closing) release() {
	c := r.closer
	if c.Release == nil {
		return
	}
	go pprof.Do(context.Background(), pprof.Labels("shutdown", c.Name, "step", "release"), func(context.Context) {
		if err := catch(func() error { c.Release(); return nil }); err != nil {
			slog.Warn("a hard release failed", "closing", c.Name, "error", err.Error())
		}
	})
}

func catch(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
	}()
	return f()
}

// ErrAbandoned matches, with [errors.Is], every close that overran its budget.
var ErrAbandoned = errors.New("close abandoned")

// AbandonedError reports a close that overran its budget.
type AbandonedError struct {
	Name   string
	Waited time.Duration
	// Ended is closed when the abandoned close returns, if it ever does.
	Ended <-chan struct{}
}

func (e *AbandonedError) Error() string {
	return fmt.Sprintf("abandoned the close of %s after %v", e.Name, e.Waited.Round(time.Millisecond))
}

// Unwrap returns [ErrAbandoned].
func (e *AbandonedError) Unwrap() error { return ErrAbandoned }
