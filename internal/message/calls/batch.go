package calls

import (
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/outage"
)

const (
	// linger is how long a call waits for others to fill its batch.
	linger = 50 * time.Millisecond
	// After a probe that failed, the wait for the next doubles between these.
	shortestProbeGap, longestProbeGap = time.Second, 8 * time.Second
	// probeStride is a prime above any batch's size, so that probes go through all of a batch, and not along a run of bad elements.
	probeStride = 100_003
)

// A batch is calls that are tried together. It has all the unfinished calls of its
// ordering keys up to its last of each, so no two batches share a key.
// Its slice is replaced and never changed, since a try that was written off may still read it.
type batch[Tag any] struct {
	calls    []*Call[Tag]
	record   outage.Record
	timedOut bool // At its last try.
}

// batchIsReady reports whether the fresh calls have filled a batch, or waited long enough.
func (p *Pool[Tag]) batchIsReady(now time.Time) bool {
	if len(p.fresh) == 0 || len(p.fresh) >= p.config.BatchSize {
		return len(p.fresh) > 0
	}
	due := p.fresh[0].added.Add(linger)
	if due.After(now) {
		p.lookAgainAt(due, now)
	}
	return !due.After(now)
}

// newBatch takes fresh calls, each with those that follow in its key.
func (p *Pool[Tag]) newBatch() *batch[Tag] {
	size := p.config.BatchSize
	b := &batch[Tag]{calls: make([]*Call[Tag], 0, min(size, len(p.fresh))), record: outage.Record{Others: -1}}
	for len(p.fresh) > 0 && len(b.calls) < size {
		c := p.fresh.pop()
		if c.halted() {
			p.leave(c)
			continue
		}
		// One bad message fails the others of its key in the batch, so the guard counts each
		// key as one message.
		for b.record.Others++; c != nil && !c.halted() && len(b.calls) < size; c = c.next {
			b.calls, c.inBatch, b.record.Ordered = append(b.calls, c), true, b.record.Ordered || c.Key.Name != ""
		}
	}
	return b
}

// dropHaltedOf ends the halted calls of b with no outcome, and reports whether any call is left.
func (p *Pool[Tag]) dropHaltedOf(b *batch[Tag]) bool {
	b.calls = slices.DeleteFunc(slices.Clone(b.calls), func(c *Call[Tag]) bool {
		if c.halted() {
			p.leave(c)
		}
		return c.halted()
	})
	return len(b.calls) > 0
}

// halve has each half of b tried by itself. A call of the second half whose key is
// also in the first goes back to wait behind its key.
func (p *Pool[Tag]) halve(b *batch[Tag], now time.Time) {
	first, second := b.calls[:len(b.calls)/2], slices.Clone(b.calls[len(b.calls)/2:])
	busy := map[Key]bool{}
	for _, c := range first {
		busy[c.Key] = c.Key.Name != ""
	}
	second = slices.DeleteFunc(second, func(c *Call[Tag]) bool {
		c.inBatch = !busy[c.Key]
		return !c.inBatch
	})
	for _, half := range [...][]*Call[Tag]{first, second} {
		if len(half) > 0 {
			p.halves = append(p.halves, &batch[Tag]{calls: half, record: b.record.Part(now)})
		}
	}
}

// When every batch has a bad element, every call fails, as in an outage. So while nothing
// succeeds, a retry is now and then a probe: one element of the batch, alone.
type probes struct {
	notBefore time.Time
	gap       time.Duration
	count     int
}

// callsToTry returns all the calls of b, or its probe.
func (p *Pool[Tag]) callsToTry(b *batch[Tag], now time.Time) []*Call[Tag] {
	if len(b.calls) == 1 || now.Before(p.probes.notBefore) || p.guard.Unreachable() || !p.guard.Unexplained(&b.record, now) {
		return b.calls
	}
	p.probes.gap = min(max(2*p.probes.gap, shortestProbeGap), longestProbeGap)
	p.probes.notBefore = now.Add(p.probes.gap)
	p.probes.count++
	i := p.probes.count * probeStride % len(b.calls)
	if key := b.calls[i].Key; key.Name != "" {
		i = slices.IndexFunc(b.calls, func(c *Call[Tag]) bool { return c.Key == key })
	}
	return b.calls[i : i+1]
}
