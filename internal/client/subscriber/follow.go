package subscriber

import (
	"math"
	"slices"
	"time"
)

// Unless their number is fixed, streams follow the load. They are multiplied while
// each carries all that a stream can and the reader keeps up, and reduced once
// they have carried little for a while.
//
// A stream's flow control is fixed when it opens. So that the streams together
// never exceed the subscriber's, a change of their number replaces all of them.

// MaxStreams is the most streams that a subscriber keeps.
const MaxStreams = 64

// Rates are in bytes a second, for one stream.
const (
	// serviceRate is what the service gives a stream.
	serviceRate = 10e6
	// A stream outside these rates is not held back by a limit of its own.
	slowestLimit, fastestLimit = serviceRate / 40, serviceRate * 3
	// A stream is full above fullPart of what a stream can carry, and spare below
	// sparePart.
	fullPart, sparePart = 0.7, 0.25
	// Above cappedPart, the service is sure to be holding messages back.
	cappedPart = 0.9
)

const (
	// A rate is measured over shortestSample at least. The sample goes on until
	// there are responsesToSample responses for each stream, up to longestSample.
	shortestSample, longestSample = 2*tick - tick/2, 3 * time.Second
	responsesToSample             = 4
	// shrinkAfter is how long streams must be spare before some are closed.
	shrinkAfter = 10 * time.Second
	// backlogAge is the age of a message that has had to wait in the subscription.
	backlogAge = 2 * time.Second
	// behindBytes of messages that wait for the reader show that more streams would not help.
	behindBytes = 8 << 20
	// The least flow control that a stream is opened for.
	leastStreamMessages, leastStreamBytes = 100, 1 << 20
)

// sample is what a pull has received since some time.
type sample struct {
	since           time.Time
	wire, responses int
	backlog         bool
}

// traffic is what a pull knows of its load. The subscriber's lock guards it.
type traffic struct {
	sample
	// capacity is the most that a stream was seen to carry, up to serviceRate.
	capacity float64
	// largest is the largest mean size of the messages in a response.
	largest int
	// busyAt is when the streams were last not spare, and peak their highest rate since.
	busyAt time.Time
	peak   float64
}

func (t *traffic) note(r *response, now time.Time) {
	t.wire, t.responses = t.wire+r.wire, t.responses+1
	t.largest = max(t.largest, r.wire/len(r.messages))
	t.backlog = t.backlog || now.Sub(r.messages[0].PublishTime) >= backlogAge
}

// follow changes the number of streams to fit the load. It runs at each tick,
// with the lock held.
func (p *pull) follow(now time.Time) {
	p.leaving = slices.DeleteFunc(p.leaving, func(sl *slot) bool { return sl.stream == nil && sl.active.messages == 0 })
	t, streams := &p.traffic, len(p.slots)
	if !p.steady(now) {
		t.sample, t.busyAt = sample{since: now}, now
		return
	}
	elapsed := now.Sub(t.since)
	if elapsed < shortestSample || elapsed < longestSample && t.responses < responsesToSample*streams {
		return
	}
	rate, backlog := float64(t.wire)/elapsed.Seconds()/float64(streams), t.backlog
	t.sample = sample{since: now}

	keepsUp := len(p.s.buffer) == 0 || p.s.buffered <= behindBytes && now.Sub(p.s.buffer[0].Lease.received) < tick
	// A stream may be limited below serviceRate, and then a backlog shows that it
	// is full. If adding streams gained nothing, each now carries too little of
	// capacity to count as full.
	full := rate >= fullPart*serviceRate || backlog && rate >= max(slowestLimit, fullPart*t.capacity)
	slowLink := p.firstLease > shortestLease
	switch {
	case keepsUp && full && rate < fastestLimit && !slowLink && streams < p.mostStreams():
		t.capacity = max(t.capacity, min(rate, serviceRate))
		factor := 2
		if rate >= cappedPart*serviceRate {
			factor = 4
		}
		p.resize(min(factor*streams, p.mostStreams()))
	case keepsUp && rate < sparePart*t.capacity:
		if t.peak = max(t.peak, rate); now.Sub(t.busyAt) < shrinkAfter {
			return
		}
		// Keep as many streams as the peak would half fill.
		p.resize(max(1, int(math.Ceil(2*t.peak*float64(streams)/t.capacity))))
		if len(p.slots) == 1 {
			t.capacity = 0
		}
	}
	t.busyAt, t.peak = now, 0
}

// steady reports whether the streams' rate says anything of the load: it does not
// in an outage, or before the last change is complete.
func (p *pull) steady(now time.Time) bool {
	return p.s.failure == nil && !slices.ContainsFunc(p.slots, func(sl *slot) bool {
		st := sl.stream
		return sl.allowance.messages == 0 || sl.failures > 0 || st != nil && !st.probed.IsZero() && now.Sub(st.probed) >= downAfter
	})
}

// mostStreams returns the most streams for which each share of flow control is
// still worth having, and large beside the last message by which a stream may
// overshoot it.
func (p *pull) mostStreams() int {
	c := &p.s.config
	return min(MaxStreams, c.MaxMessages/leastStreamMessages, c.MaxBytes/max(leastStreamBytes, 4*p.traffic.largest))
}

// Limit changes MaxMessages. It does nothing while the streams are not steady, so call it again.
func (s *Subscriber) Limit(messages int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if messages == s.config.MaxMessages || s.pull != nil && !s.pull.steady(time.Now()) {
		return
	}
	if s.config.MaxMessages = messages; s.pull != nil {
		s.pull.resize(min(max(s.config.Streams, 1), messages))
	}
}

// resize replaces the slots. The new ones open as the old give back their room.
func (p *pull) resize(streams int) {
	old := p.slots
	p.makeSlots(streams)
	for _, sl := range p.slots {
		sl.link.Up() // The service has just answered, so the job stays ready.
		p.running.Go(sl.run)
	}
	for _, sl := range old {
		sl.leaving = true
		sl.link.Close()
		signal(sl.room)
		if sl.stream != nil {
			sl.stream.retire()
		}
	}
	p.leaving = append(p.leaving, old...)
}

// allow gives the slot its share of flow control for a new stream, and reports
// whether there is room. While replaced slots still have messages, half a share
// is enough, so that one slow message cannot stop the reading.
func (sl *slot) allow() bool {
	p, c := sl.pull, &sl.s.config
	share := load{messages: c.MaxMessages / len(p.slots), bytes: max(c.MaxBytes/len(p.slots), 1)}
	if len(p.leaving) == 0 {
		sl.allowance = share
		return true
	}
	free := load{messages: c.MaxMessages, bytes: c.MaxBytes}
	for _, old := range p.leaving {
		if old.stream != nil {
			return false
		}
		free.sub(old.active)
	}
	for _, other := range p.slots {
		if other != sl {
			free.sub(other.allowance)
		}
	}
	if 2*free.messages < share.messages || 2*free.bytes < share.bytes {
		return false
	}
	sl.allowance = load{messages: min(share.messages, free.messages), bytes: min(share.bytes, free.bytes)}
	return true
}

// offerRoom wakes the slots that wait for a replaced one.
func (p *pull) offerRoom() {
	for _, sl := range p.slots {
		signal(sl.room)
	}
}
