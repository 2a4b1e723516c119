package calls

import (
	"slices"
	"time"
)

// catchUp is how far starts may run ahead of the rate to make up for a late timer.
const catchUp = 10 * time.Millisecond

// nextTry returns the next try that may start now, or nil. The lock must be held.
func (p *Pool[Tag]) nextTry(now time.Time) *try[Tag] {
	if len(p.tries) >= p.config.Concurrency || p.ctx.Err() != nil || p.failure != nil {
		return nil
	}
	p.dropHalted()
	// New calls and retries take turns, so that neither starves. In an outage the guard wants the new ones first.
	hasNew := p.batchIsReady(now)
	retry := len(p.again) > 0 && (!hasNew || p.retryNext && !p.guard.Down())
	// Calls that timed out before leave half of the concurrency to the others.
	retry = retry && (!p.again[0].timedOut || 2*p.hanging < p.config.Concurrency)
	if !retry && !hasNew || !p.pace(retry, now) {
		return nil
	}
	t := &try[Tag]{began: now}
	if p.retryNext = !retry; retry {
		if t.batch = p.again.pop(); t.batch.timedOut {
			p.hanging++
		}
		t.calls = p.callsToRetry(t.batch, now)
	} else {
		t.batch = p.newBatch()
		t.calls = t.batch.calls
	}
	for _, c := range t.calls {
		if c.group.load.Running++; !c.tried {
			c.group.load.Untried--
		}
		c.tried = true
	}
	p.tries[t] = struct{}{}
	return t
}

// dropHalted clears the front of each queue of the calls that must not start.
func (p *Pool[Tag]) dropHalted() {
	for len(p.again) > 0 && slices.ContainsFunc(p.again[0].calls, (*Call[Tag]).halted) {
		if b := p.again[0]; !p.keepOnly(b, func(c *Call[Tag]) bool { return !c.halted() }) {
			p.again.pop()
		}
	}
	for len(p.fresh) > 0 && p.fresh[0].halted() {
		p.leave(p.fresh.pop())
	}
}

func (c *Call[Tag]) halted() bool { return c.group.halted }

// pace reports whether the rate limit, refusals and an outage let a try start now.
// If not, it has the pool look again when they will.
func (p *Pool[Tag]) pace(retry bool, now time.Time) bool {
	gap := max(p.config.Spacing, p.throttle.spacing, p.guard.Pause(retry, now))
	if gap == 0 {
		return true
	}
	due := p.lastStart.Add(gap)
	if due.After(now) {
		p.lookAgainAt(due, now)
		return false
	}
	if p.lastStart = due; now.Sub(due) > catchUp {
		p.lastStart = now
	}
	return true
}

func (p *Pool[Tag]) lookAgainAt(due, now time.Time) {
	if p.pacerDue.After(now) && !p.pacerDue.After(due) {
		return
	}
	if p.pacer != nil {
		p.pacer.Stop()
	}
	p.pacerDue, p.pacer = due, time.AfterFunc(due.Sub(now), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pacerDue = time.Time{}
		p.startCalls(time.Now())
	})
}

// enqueue puts a new call in line: behind its ordering key's, or with the ready ones.
func (p *Pool[Tag]) enqueue(c *Call[Tag]) {
	if c.Key.Name != "" {
		last := p.lastOfKey[c.Key]
		if p.lastOfKey[c.Key] = c; last != nil {
			last.next = c
			return
		}
	}
	p.fresh = append(p.fresh, c)
}

// leave takes c out of the pool, and lets the next of its ordering key go.
func (p *Pool[Tag]) leave(c *Call[Tag]) {
	switch {
	case c.next == nil && c.Key.Name != "":
		delete(p.lastOfKey, c.Key)
	case c.next != nil && !c.next.inBatch:
		p.fresh = append(p.fresh, c.next)
	}
	if c.next = nil; p.unfinished > 0 { // Close has taken them all out of the gauge.
		p.unfinished--
		p.metrics.Unfinished.Dec()
	}
}

type queue[T any] []T

func (q *queue[T]) pop() (first T) {
	first, (*q)[0] = (*q)[0], first
	*q = (*q)[1:]
	return first
}
