package calls

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/outage"
)

// longestBackoff stops the doubling, unless the first backoff is longer still.
const longestBackoff = 30 * time.Second

// conclude acts on the end of a try, unless it was written off. The lock must be held.
func (p *Pool[Tag]) conclude(t try[Tag], value any, err error, now time.Time) {
	if _, counts := p.tries[t]; !counts {
		return
	}
	delete(p.tries, t)
	c := t.call
	c.group.load.Running--
	defer c.group.signal()
	_, permanent := errors.AsType[*PermanentError](err)
	switch {
	case err == nil:
		p.guard.Succeeded(&c.record, t.began, now)
	case p.ctx.Err() != nil:
		// Whatever it says, a call that was cancelled proves nothing about its message.
		p.metrics.Cancelled.Inc()
		p.drop(c)
		return
	case errors.Is(err, ErrSkip):
		// It may not have touched what the others need, so the guard learns nothing from it.
		p.metrics.Skipped.Inc()
		p.guard.Forget(&c.record)
	case permanent:
		p.metrics.Errors.Inc()
		p.metrics.Failed.Inc()
		p.guard.Forget(&c.record)
	default:
		p.metrics.Errors.Inc()
		c.record.Excused = errors.Is(err, ErrNoTable)
		if !p.guard.Failed(&c.record, p.config.Retries+1, now) {
			p.reportOutage(err)
			p.retryLater(c)
			return
		}
		p.metrics.Failed.Inc()
	}
	p.reportOutage(err)
	p.leave(c)
	c.Value, c.Err = value, err
	c.group.finish(c)
}

func (p *Pool[Tag]) retryLater(c *Call[Tag]) {
	wait := p.config.Backoff
	for n := c.record.Failures(); n > 1 && wait < longestBackoff; n-- {
		wait = min(2*wait, longestBackoff)
	}
	if c.record.Failures() > p.config.Retries {
		// It only waits for the guard to decide.
		wait = max(p.config.Backoff, outage.ShortestWait)
	}
	// The jitter keeps calls that failed together from coming back together.
	time.AfterFunc(wait+rand.N(wait/4+1), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.again = append(p.again, c)
		p.startCalls(time.Now())
	})
}

func (p *Pool[Tag]) reportOutage(cause error) {
	if p.down == p.guard.Down() || p.ctx.Err() != nil {
		return
	}
	if p.down = !p.down; p.down {
		p.metrics.Outage.Inc()
		logs.Warn("nearly every call fails, so calls are slowed and their messages kept until some succeed",
			"function", p.config.Name, "error", fmt.Sprintf("%.300v", cause))
	} else {
		p.metrics.Outage.Dec()
		logs.Info("calls are back at full speed", "function", p.config.Name)
	}
}

// writeOffOverdue fails the tries that have run for twice the timeout, so that a
// function that ignores its context cannot keep a message for ever. Each keeps
// its share of the concurrency until it returns.
func (p *Pool[Tag]) writeOffOverdue() {
	overdue := fmt.Errorf("the call did not return when its timeout of %v ended its context", p.config.Timeout)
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
			if now.Sub(t.began)-p.config.Timeout >= max(p.config.Timeout, time.Second) {
				p.conclude(t, nil, overdue, now)
			}
		}
		p.startCalls(now)
		p.mu.Unlock()
	}
}
