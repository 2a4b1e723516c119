package accumulator

import (
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// batch is one bundle's messages for one request.
type batch struct {
	lane   *lane
	bundle *Group

	// Once sealed, these do not change until the batch is finished.
	wire    wire
	entries []entry
	pooled  *[]entry // The array behind entries.
	bytes   int      // Of the request.
	cost    int      // To the budget.
	traced  bool     // Some entry has a span.
	sealed  bool

	began     moment    // When the append of its oldest message was called.
	departure departure // Of the latest attempt.
	alarm     *time.Timer
	backoff   *time.Timer
	stalled   bool
	retries   int
	timeouts  int
	cause     error // Of the latest retry.
	finished  bool
}

// entry is what a batch knows of a message beyond its bytes on the wire.
type entry struct {
	position uint64 // Among the messages of its topic.
	cost     int
	tag      any
	span     trace.Span // Nil unless it is recorded.

	id                     string
	publishTime, eventTime time.Time
	deliveryAttempt        int
}

func (a *Accumulator) newBatch(l *lane, bundle *Group, began moment) *batch {
	b := &batch{lane: l, bundle: bundle, began: began, bytes: limits.FieldSize(len(l.key.topic))}
	b.alarm = time.AfterFunc(a.untilAlarm(b), func() { a.ring(b) })
	a.batches++
	bundle.batches++
	return b
}

func (b *batch) first() uint64 { return b.entries[0].position }

func (b *batch) append(m *connector.Message, size int, e entry) {
	b.wire.appendMessage(m, size, b.bundle.encoded)
	b.appendEntries(e)
	b.bytes += limits.FieldSize(size)
}

func (b *batch) appendEntries(entries ...entry) {
	if n := len(b.entries) + len(entries); n > cap(b.entries) {
		larger := entryPool.Get(n)
		kept := copy(*larger, b.entries)
		b.releaseEntries()
		b.entries, b.pooled = (*larger)[:kept], larger
	}
	b.entries = append(b.entries, entries...)
	for i := range entries {
		b.cost += entries[i].cost
		b.traced = b.traced || entries[i].span != nil
	}
}

func (b *batch) releaseEntries() {
	if b.pooled != nil {
		clear(b.entries)
		entryPool.Put(b.pooled)
	}
	b.entries, b.pooled = nil, nil
}

// outcomes returns the batch's messages as they were appended, stamps included.
func (b *batch) outcomes() []Outcome {
	outcomes := make([]Outcome, 0, len(b.entries))
	for field := range b.wire.fields() {
		e, m := b.entries[len(outcomes)], decodeField(field)
		m.Topic, m.ID, m.DeliveryAttempt = b.lane.key.topic, e.id, e.deliveryAttempt
		m.PublishTime, m.EventTime = e.publishTime, e.eventTime
		outcomes = append(outcomes, Outcome{connector.Failure{Message: m}, e.tag})
	}
	return outcomes
}

// split replaces a batch by its halves, which keep its deadline and its share of the budget.
func (a *Accumulator) split(b *batch) {
	b.lane.topic.metrics.Splits.Inc()
	fields, middle := slices.Collect(b.wire.fields()), len(b.entries)/2
	for _, span := range [][2]int{{0, middle}, {middle, len(fields)}} {
		half := a.newBatch(b.lane, b.bundle, b.began)
		half.sealed = true
		half.appendEntries(b.entries[span[0]:span[1]]...)
		for _, field := range fields[span[0]:span[1]] {
			half.wire.appendField(field)
			half.bytes += len(field)
		}
		b.lane.enqueue(half)
	}
	b.cost = 0 // The halves have taken over the cost.
	a.finish(b)
}

// finish releases a batch that no call is sending and no lane has queued.
func (a *Accumulator) finish(b *batch) {
	b.finished = true
	b.alarm.Stop()
	if b.backoff != nil {
		b.backoff.Stop()
	}
	b.wire.release()
	b.releaseEntries()
	a.returnToBudget(b.cost)

	if b.bundle.batches--; b.bundle.batches == 0 {
		b.bundle.signal()
		b.bundle.retireIfDone()
	}
	if a.batches--; a.batches == 0 && a.closed {
		close(a.emptied)
	}
}

// untilAlarm is the time to the warning, a quarter of the way to the deadline,
// and after that to the deadline.
func (a *Accumulator) untilAlarm(b *batch) time.Duration {
	if b.stalled {
		return a.config.DeliveryTimeout - a.waited(b.began)
	}
	return a.config.DeliveryTimeout/4 - a.waited(b.began)
}

func (a *Accumulator) ring(b *batch) {
	if waited, warn := a.stallOrExpire(b); warn {
		logs.Warn("publishing has stalled, and fails if it lasts until the delivery timeout",
			"topic", b.lane.key.topic, "waited", waited.Round(time.Millisecond), "timeout", a.config.DeliveryTimeout)
	}
}

// stallOrExpire handles a batch's alarm: it marks the batch as stalled, or
// fails its bundle at the deadline. It asks for a warning at most once in each
// delivery timeout.
func (a *Accumulator) stallOrExpire(b *batch) (waited time.Duration, warn bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if b.finished || b.bundle.abandoned() {
		return 0, false
	}
	if left := a.untilAlarm(b); left > 0 {
		b.alarm.Reset(left) // The link was carrying requests for some of the time.
		return 0, false
	}
	waited = a.waited(b.began)
	if waited >= a.config.DeliveryTimeout {
		// If a call is sending b, this only cancels it.
		b.lane.topic.metrics.ExpiredBatches.Inc()
		a.abandon(b.bundle, a.config.Expired(b.lane.key.topic, b.cause))
		a.dispatch()
		return 0, false
	}
	b.stalled = true
	b.alarm.Reset(a.untilAlarm(b))
	if warn = time.Since(a.warnedAt) >= a.config.DeliveryTimeout; warn {
		a.warnedAt = time.Now()
	}
	return waited, warn
}
