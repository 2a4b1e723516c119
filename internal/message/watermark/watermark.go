// Package watermark estimates how far a subscription has been read, in event
// time. Pub/Sub delivers in no order and tells nothing of its backlog, so the
// estimate rests on what was delivered lately.
package watermark

import "time"

// The default delays. The service's own disorder is small while a reader keeps
// up; that of producers' clocks and retries is not.
const (
	PublishTimeDelay = 2 * time.Second
	AttributeDelay   = time.Minute
)

const (
	// A message that has waited for backlogAge is part of a backlog, which
	// comes in worse order and with pauses. The watermark then stays at least
	// backlogDelay behind, and waits at least backlogPatience. That also
	// outlasts the shortest lease, so what a crashed reader held is waited for.
	backlogAge      = 5 * time.Second
	backlogDelay    = time.Minute
	backlogPatience = 15 * time.Second

	// sampleMessages bounds how many later messages a sample holds the watermark
	// for, and with that the acks that wait for it.
	sampleMessages = 200_000
	// startMessages ends the wait at the start early, to bound what is held meanwhile.
	startMessages = 1_000_000
	// maxStep is the most that one Advance adds to the reading clock, so that a
	// stall ages no sample.
	maxStep = 1500 * time.Millisecond
)

// Estimator is one subscription's watermark. It is not safe for concurrent use.
//
// The watermark is the oldest event time delivered lately, and at least the
// delay behind the newest. When the subscription is idle it follows the clock.
type Estimator struct {
	// Brisk shortens the wait for a young backlog, as after a restart, in
	// proportion to its age. It is for a reader that has other means to wait for
	// what a crashed reader held.
	Brisk bool

	delay   time.Duration
	current time.Time
	heldBy  Hold

	// ceiling is the furthest that any one message has let the watermark go.
	ceiling time.Time
	samples []sample
	// newest is the latest event time of all.
	newest time.Time
	// fresh and late sum up what was observed since the last Advance: the
	// messages ahead of the watermark, and whether any other came.
	fresh sample
	late  bool
	// patience is how long a quiet must last to be idleness.
	patience time.Duration

	// startWait is how long there is no watermark at all.
	startWait time.Duration

	// clock runs only while the subscription is being read and answers.
	clock    time.Duration
	advanced time.Time
	heard    time.Time // When clock last ran.
	messages int
}

// A sample holds the watermark at oldest, until the Estimator's clock or its
// count of messages reaches the sample's.
type sample struct {
	oldest   time.Time
	clock    time.Duration
	messages int
}

// A Hold is what keeps a watermark from being later.
type Hold int

// The holds.
const (
	Start         Hold = iota // Too little has been read.
	Delay                     // It is the delay behind the newest message.
	Backlog                   // It is further behind, since a backlog is being read.
	OldestMessage             // A message that came lately has its time.
	Idle                      // It is the delay behind the clock.
	OnlyLate                  // Only late messages are coming.
	Unheard                   // Nothing has come, and the subscription is not known to be empty.
)

// HeldBy returns what held the watermark at the last Advance.
func (e *Estimator) HeldBy() Hold { return e.heldBy }

// New returns an estimator that allows for delay of disorder.
func New(delay time.Duration) *Estimator {
	return &Estimator{delay: delay, patience: max(delay, backlogPatience)}
}

// Current returns the watermark, which is the zero time until there is one.
func (e *Estimator) Current() time.Time { return e.current }

// WaitAtStart gives no watermark until the subscription has been read for d, so
// that no window closes before the leases of a dead process have ended.
func (e *Estimator) WaitAtStart(d time.Duration) { e.startWait = d }

// Observe takes in a message that is being emitted at now.
func (e *Estimator) Observe(event, published, now time.Time) {
	// A message exactly at the watermark counts as late. Otherwise a producer
	// whose clock is stuck would hold the watermark for ever.
	if !event.After(e.current) {
		e.late = true
		return
	}
	delay, patience := e.delay, e.delay
	if age := now.Sub(published); age > backlogAge {
		delay, patience = max(delay, backlogDelay), max(delay, backlogPatience)
		if e.Brisk {
			patience = max(e.delay, min(age/4, backlogPatience))
		}
	}
	e.messages, e.newest = e.messages+1, later(e.newest, event)
	e.ceiling = later(e.ceiling, event.Add(-delay))
	if e.fresh.oldest.IsZero() || event.Before(e.fresh.oldest) {
		e.fresh.oldest = event
	}
	e.fresh.clock = max(e.fresh.clock, patience)
}

// ObserveAnswer notes a delivery that says nothing of event time. Like a late
// message, it keeps the reading clock running.
func (e *Estimator) ObserveAnswer() { e.late = true }

// ReadFor returns for how long the subscription has been read, and has answered.
func (e *Estimator) ReadFor() time.Duration { return e.clock }

// Hurry moves the watermark up to the delay behind the newest message, as if
// there were no backlog. Only the latest n messages still hold it back.
func (e *Estimator) Hurry(now time.Time, n int) {
	next := earlier(e.newest, now).Add(-e.delay)
	for _, s := range e.samples {
		if !s.oldest.IsZero() && s.messages-sampleMessages > e.messages-n {
			next = earlier(next, s.oldest)
		}
	}
	e.Raise(next)
}

// Advance moves the watermark, given the subscriber's Quiet, and returns it.
func (e *Estimator) Advance(now time.Time, quiet time.Duration, confirmed time.Time) time.Time {
	var step time.Duration
	if observed := !e.fresh.oldest.IsZero(); observed || e.late || quiet > 0 && now.Sub(confirmed) <= maxStep {
		step = min(now.Sub(e.advanced), maxStep)
		e.clock, e.heard = e.clock+step, now
	}
	e.advanced = now
	if fresh := e.fresh; !fresh.oldest.IsZero() {
		e.patience = fresh.clock
		if e.current.IsZero() && len(e.samples) == 0 {
			// The first delivery can be from anywhere in a backlog, so a sample at
			// the zero time keeps any watermark off at first. That delays no window,
			// since the delivery's own sample holds the watermark as long.
			e.samples = append(e.samples, sample{time.Time{}, e.clock + min(fresh.clock, backlogPatience), e.messages + sampleMessages})
		}
		e.samples = append(e.samples, sample{fresh.oldest, e.clock + fresh.clock, e.messages + sampleMessages})
	}

	next, live := e.ceiling, e.samples[:0]
	for _, s := range e.samples {
		if s.clock > e.clock && s.messages > e.messages {
			live, next = append(live, s), earlier(next, s.oldest)
		}
	}
	switch {
	case quiet >= e.patience:
		live, next, e.heldBy = nil, confirmed.Add(-e.delay), Idle
	case e.late && len(live) == 0:
		// Only late messages are coming, so move at half the speed of the clock.
		// Windows then still close, and a producer that is merely behind still
		// catches up.
		next, e.heldBy = later(next, e.current.Add(step/2)), OnlyLate
	case step == 0 && now.Sub(e.heard) > maxStep:
		e.heldBy = Unheard
	case next.Before(e.ceiling):
		e.heldBy = OldestMessage
	case e.newest.Sub(e.ceiling) > e.delay:
		e.heldBy = Backlog
	default:
		e.heldBy = Delay
	}
	e.samples, e.fresh, e.late = live, sample{}, false
	if e.clock >= e.startWait || e.messages >= startMessages {
		e.Raise(earlier(next, now.Add(-e.delay)))
	}
	if e.current.IsZero() && e.heldBy != Unheard {
		e.heldBy = Start
	}
	return e.current
}

// Raise moves the watermark to t, unless it is there already.
func (e *Estimator) Raise(t time.Time) { e.current = later(e.current, t) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
