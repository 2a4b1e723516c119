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
	t := p.choose(now)
	if t == nil {
		return nil
	}
	for _, c := range t.calls {
		if c.group.load.Running++; !c.tried {
			c.group.load.Untried--
		}
		c.tried = true
	}
	p.tries[t] = struct{}{}
	p.unconcluded.Add(1)
	return t
}

// choose takes new calls and retries by turns, so that neither starves. In an outage the guard wants the new ones first.
func (p *Pool[Tag]) choose(now time.Time) *try[Tag] {
	p.dropHalted()
	hasNew := p.batchIsReady(now)
	mayRetry := !hasNew || p.retryNext && !p.guard.Down()
	var b *batch[Tag]
	switch {
	case len(p.halves) > 0 && (!hasNew || p.retryNext): // Halves come of a failure that was no outage, so an outage's pause does not apply.
		if !p.pace(0, now) {
			return nil
		}
		b, p.retryNext = p.halves.pop(), false
	// Calls that timed out before leave half of the concurrency to the others.
	case len(p.again) > 0 && mayRetry && (!p.again[0].timedOut || 2*p.hanging < p.config.Concurrency):
		if !p.pace(p.guard.Pause(true, now), now) {
			return nil
		}
		if b, p.retryNext = p.again.pop(), false; b.timedOut {
			p.hanging++
		}
	case hasNew && p.pace(p.guard.Pause(false, now), now):
		b, p.retryNext = p.newBatch(), true
	default:
		return nil
	}
	return &try[Tag]{batch: b, calls: p.callsToTry(b, now), began: now, cohort: p.cohortAt(now)}
}

// dropHalted clears the front of each queue of the calls that must not start.
func (p *Pool[Tag]) dropHalted() {
	for _, q := range [...]*queue[*batch[Tag]]{&p.halves, &p.again} {
		for len(*q) > 0 && slices.ContainsFunc((*q)[0].calls, (*Call[Tag]).halted) {
			if !p.dropHaltedOf((*q)[0]) {
				q.pop()
			}
		}
	}
	for len(p.fresh) > 0 && p.fresh[0].halted() {
		p.leave(p.fresh.pop())
	}
}

func (c *Call[Tag]) halted() bool { return c.group.halted }

// pace reports whether the rate limit, refusals and the pause of an outage let a try start now.
// If not, it has the pool look again when they will.
func (p *Pool[Tag]) pace(pause time.Duration, now time.Time) bool {
	gap := max(p.config.Spacing, p.throttle.spacing, pause)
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
	if c.failed {
		p.retrying--
	}
	if c.next = nil; p.unfinished > 0 { // It is zero after Close, which takes all calls out of the gauge.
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
