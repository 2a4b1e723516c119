package calls

import "time"

// catchUp is how far starts may run ahead of the rate to make up for a late timer.
const catchUp = 10 * time.Millisecond

// nextTry takes the next call that may start now, if there is one. The lock must be held.
func (p *Pool[Tag]) nextTry(now time.Time) (t try[Tag], ok bool) {
	if p.running >= p.config.Concurrency || p.ctx.Err() != nil {
		return t, false
	}
	q := p.nextQueue()
	if q == nil || !p.pace((*q)[0], now) {
		return t, false
	}
	c := q.pop()
	p.retryNext = q == &p.fresh
	if c.tries++; c.tries == 1 {
		c.group.load.Untried--
	}
	p.running++
	c.group.load.Running++
	t = try[Tag]{c, now}
	p.tries[t] = struct{}{}
	return t, true
}

// nextQueue takes new messages and retries by turns, so that neither starves.
// In an outage the guard wants the new ones first.
func (p *Pool[Tag]) nextQueue() *queue[Tag] {
	for _, q := range [...]*queue[Tag]{&p.again, &p.fresh} {
		for len(*q) > 0 && (*q)[0].group.halted {
			p.drop(q.pop())
		}
	}
	switch {
	case len(p.again) > 0 && (len(p.fresh) == 0 || p.retryNext && !p.guard.Down()):
		return &p.again
	case len(p.fresh) > 0:
		return &p.fresh
	default:
		return nil
	}
}

// pace reports whether the rate limit and an outage let c start now. If not,
// it has the pool look again when they will.
func (p *Pool[Tag]) pace(c *Call[Tag], now time.Time) bool {
	gap := max(p.config.Spacing, p.guard.Pause(&c.record, now))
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
		p.startCalls(time.Now())
	})
}

// enqueue puts a new call in line: behind its ordering key's, or with the ready ones.
func (p *Pool[Tag]) enqueue(c *Call[Tag]) {
	if key := c.key(); key.key != "" {
		last := p.lastOfKey[key]
		if p.lastOfKey[key] = c; last != nil {
			last.next, last.record.BlocksOthers = c, true
			return
		}
	}
	p.fresh = append(p.fresh, c)
}

// leave takes c out of the pool, and lets the next of its ordering key go.
func (p *Pool[Tag]) leave(c *Call[Tag]) {
	switch {
	case c.next != nil:
		p.fresh, c.next = append(p.fresh, c.next), nil
	case c.Message.OrderingKey != "":
		delete(p.lastOfKey, c.key())
	}
	if p.unfinished > 0 { // Close has taken them all out of the gauge.
		p.unfinished--
		p.metrics.Unfinished.Dec()
	}
}

// drop ends a call of a halted group with no outcome.
func (p *Pool[Tag]) drop(c *Call[Tag]) {
	p.guard.Forget(&c.record)
	p.leave(c)
}

func (c *Call[Tag]) key() orderingKey {
	return orderingKey{c.Message.Subscription, c.Message.OrderingKey}
}

type queue[Tag any] []*Call[Tag]

func (q *queue[Tag]) pop() *Call[Tag] {
	c := (*q)[0]
	(*q)[0], *q = nil, (*q)[1:]
	return c
}
