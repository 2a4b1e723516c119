package calls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/outage"
)

// mostAbandoned bounds the goroutines that a function leaks by never returning.
const mostAbandoned = 10_000

// conclude acts on the end of a try. The lock must be held.
func (p *Pool[Tag]) conclude(t *try[Tag], values []any, err error, now time.Time) {
	if delete(p.tries, t); t.batch.timedOut {
		p.hanging--
	}
	defer p.unconcluded.Done()
	t.batch.timedOut = now.Sub(t.began) >= p.config.Timeout
	for _, c := range t.calls {
		c.group.load.Running--
		c.group.signal()
	}
	if p.guard.DownFor(now) >= shortestSample*2 {
		p.throttle = throttle{} // An outage says nothing of a rate.
	}
	_, permanent := errors.AsType[*PermanentError](err)
	switch {
	case err == nil && len(values) > 0 && len(values) != len(t.calls):
		p.failure = fmt.Errorf("%s returned %d results for a batch of %d: return none, or one for each element", p.config.Name, len(values), len(t.calls))
	case err == nil:
		if p.guard.Succeeded(t.began, now); len(t.calls) == len(t.batch.calls) { // A probe is not its batch.
			p.guard.Recovered(&t.batch.record, now)
		}
		p.throttle.observe(len(t.calls), t.began, now)
		p.probes = probes{count: p.probes.count}
		p.finish(t, values, nil)
	case p.ctx.Err() != nil:
		// Whatever it says, a call that was cancelled proves nothing about its elements.
		p.metrics.Cancelled.Inc()
		for _, c := range t.batch.calls {
			p.leave(c)
		}
		return
	case errors.Is(err, ErrSkip):
		// A skipped call may not have touched the dependency, so the guard learns nothing from it.
		p.metrics.Skipped.Add(float64(len(t.calls)))
		p.finish(t, nil, nil)
	case permanent:
		p.metrics.Errors.Inc()
		p.blame(t, err, now)
	default:
		p.metrics.Errors.Inc()
		p.judge(t, err, now)
	}
	if errors.Is(err, ErrSkip) {
		err = nil
	}
	if err == nil {
		p.succeeded, p.longest = now, max(p.longest, now.Sub(t.began))
	}
	p.report.Update(&p.guard, err, p.retrying, now)
}

// judge deals with an error that may pass: it halves the batch, fails its one
// element, or schedules a retry.
func (p *Pool[Tag]) judge(t *try[Tag], err error, now time.Time) {
	b, patience := t.batch, p.config.Patience
	if longest := b.calls[0].LongestPatience; longest > 0 {
		patience.For = min(patience.For, longest)
	}
	for _, c := range t.calls {
		if !c.failed {
			c.failed, p.retrying = true, p.retrying+1
		}
	}
	verdict := p.guard.Failed(&b.record, patience, err, t.began, now)
	if p.guard.MayBeRefused(&b.record, now) { // The retries of bad elements would slow the others down.
		p.throttle.observe(0, t.began, now)
	}
	switch {
	case errors.Is(err, outage.ErrNotReady):
	case verdict != outage.Unclear && len(b.calls) > 1:
		p.halve(b, now)
		return
	case verdict == outage.Blamed:
		p.blame(t, err, now)
		return
	}
	time.AfterFunc(patience.Wait(&b.record), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.again = append(p.again, b)
		p.startCalls(time.Now())
	})
}

// blame deals with a try that has an element at fault: it halves a batch, or fails
// an element that was alone.
func (p *Pool[Tag]) blame(t *try[Tag], err error, now time.Time) {
	if len(t.calls) > 1 {
		p.halve(t.batch, now)
		return
	}
	p.metrics.Failed.Inc()
	p.finish(t, nil, err)
}

// finish gives the calls of t their outcomes. If it was a probe, the rest of its batch is tried next.
func (p *Pool[Tag]) finish(t *try[Tag], values []any, err error) {
	for i, c := range t.calls {
		if c.Err, c.HasValue = err, len(values) > 0; c.HasValue {
			c.Value = values[i]
		}
		p.leave(c)
		c.group.finish(c)
	}
	if b := t.batch; len(t.calls) < len(b.calls) {
		b.calls = slices.DeleteFunc(slices.Clone(b.calls), func(c *Call[Tag]) bool { return c == t.calls[0] })
		p.again = append(p.again, b)
	}
}

// writeOffOverdue fails the tries that have run for twice the timeout, so that a function
// that ignores its context keeps neither an element nor a share of the concurrency.
func (p *Pool[Tag]) writeOffOverdue() {
	overdue := fmt.Errorf("the call did not return when its timeout of %v ended its context: %w", p.config.Timeout, context.DeadlineExceeded)
	tick := time.Tick(max(p.config.Timeout/2, 10*time.Millisecond))
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-tick:
		}
		p.mu.Lock()
		now := time.Now()
		for t := range p.tries {
			// A short timeout is no proof, as a busy machine can delay a return by more.
			if now.Sub(t.began)-p.config.Timeout < max(p.config.Timeout, time.Second) {
				continue
			}
			p.metrics.Abandoned.Inc()
			if p.abandoned++; p.abandoned > mostAbandoned {
				p.failure = fmt.Errorf("over %d calls of %s have never returned, and only a new process frees their memory: make it return when its context ends", mostAbandoned, p.config.Name)
			}
			p.conclude(t, nil, overdue, now)
		}
		p.startCalls(now)
		p.mu.Unlock()
	}
}
