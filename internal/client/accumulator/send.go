package accumulator

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/mem"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	// maxFirstAttempt leaves time to try again on a new connection. Each
	// timeout doubles a batch's next one, in case the link is slow in a
	// way that cannot be seen.
	maxFirstAttempt = 10 * time.Second

	firstBackoff = 100 * time.Millisecond
	maxBackoff   = 3 * time.Second
)

// Request is one attempt to publish a batch.
type Request struct {
	Topic string
	// Body is an encoded PublishRequest. Whatever reads it after Send has
	// returned must hold a reference.
	Body     mem.BufferSlice
	Bytes    int
	Messages int
	WantIDs  bool
}

// Verdict sorts the ends of an attempt by what happens next.
type Verdict int

// The verdicts.
const (
	Fatal       Verdict = iota // The bundle fails with the reply's error.
	Retry                      // The batch is sent again.
	Refused                    // Some message is at fault.
	Accepted                   // All are published.
	NoSuchTopic                // The topic does not exist, which is the fault of the messages that chose it.
)

// Reply is the end of an attempt.
type Reply struct {
	Verdict Verdict
	Err     error    // Unless Accepted.
	IDs     []string // One a message, if Accepted and wanted.
}

// dispatch starts a sender for each batch that can go.
func (a *Accumulator) dispatch() {
	for a.senders < a.config.MaxInFlight {
		b := a.drain()
		if b == nil {
			return
		}
		a.senders++
		go a.send(b, b.bundle.wants.Published)
	}
}

// send publishes b, and then further batches while there are any, which spares
// each the growth of a new goroutine's stack.
func (a *Accumulator) send(b *batch, wantIDs bool) {
	for b != nil {
		reply := a.attempt(b, wantIDs || b.traced)
		if reply.Verdict == Accepted && b.traced {
			b.endSpans(reply.IDs)
		}
		var published []Outcome
		if reply.Verdict == Accepted && wantIDs {
			published = b.outcomes()
			for i := range published {
				m := &published[i].Message
				m.ID, m.PublishTime, m.DeliveryAttempt = reply.IDs[i], time.Time{}, 0
			}
		}

		a.mu.Lock()
		a.settle(b, reply, published)
		if b = a.drain(); b == nil {
			a.senders--
		} else {
			wantIDs = b.bundle.wants.Published
			a.dispatch()
		}
		a.mu.Unlock()
	}
}

func (a *Accumulator) attempt(b *batch, wantIDs bool) Reply {
	timeout := min(maxFirstAttempt, a.config.DeliveryTimeout/3) << min(b.timeouts, 6)
	ctx, cancel := a.withTimeout(b.bundle.calls, timeout)
	defer cancel()
	topic := b.lane.key.topic
	reply := a.config.Send(ctx, Request{topic, b.wire.freeze(topic), b.bytes, len(b.entries), wantIDs})
	if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		b.timeouts++
	}
	return reply
}

// settle takes a batch back from its sender, whose call has returned.
func (a *Accumulator) settle(b *batch, reply Reply, published []Outcome) {
	l, bundle := b.lane, b.bundle
	switch {
	case reply.Verdict == Accepted:
		a.accept(b, published)
	case bundle.abandoned():
		a.drop(b)
	case reply.Verdict == Retry:
		a.retry(b, reply.Err)
	case reply.Verdict == NoSuchTopic && l.key.topic != a.config.Topic && bundle.wants.Failures:
		a.refuseAll(b, reply.Err)
	case reply.Verdict == Refused && len(b.entries) > 1:
		a.split(b)
	case reply.Verdict == Refused:
		a.refuse(b, reply.Err)
	default:
		a.abandon(bundle, reply.Err)
		a.drop(b)
	}
	l.inFlight--
	a.review(l)
}

func (a *Accumulator) accept(b *batch, published []Outcome) {
	count := len(b.entries)
	m := b.lane.topic.metrics
	m.Published.Add(float64(count))
	m.BatchMessages.Observe(float64(count))
	m.BatchBytes.Observe(float64(b.bytes))
	m.PublishLatency.Observe(time.Since(b.began.at).Seconds())

	a.fitToLink(b)
	b.bundle.counts.Published += count
	b.bundle.clearSuspects()
	if b.bundle.wants.Tags {
		for i := range b.entries {
			b.bundle.tags = append(b.bundle.tags, b.entries[i].tag)
		}
	}
	if b.bundle.wants.Published {
		b.bundle.deliver(published...)
	}
	a.finish(b)
}

func (a *Accumulator) retry(b *batch, cause error) {
	b.lane.topic.metrics.Retries.Inc()
	ceiling := min(firstBackoff<<min(b.retries, 10), maxBackoff, a.config.DeliveryTimeout/8)
	b.retries++
	b.cause = cause
	b.lane.enqueue(b)
	b.backoff = time.AfterFunc(ceiling/2+rand.N(ceiling/2+1), func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		b.backoff = nil
		a.offerTurn(b.lane)
		a.dispatch()
	})
}

// refuseAll fails each message of a batch whose messages chose a missing topic.
// They do not count toward MaxRefusals, since the other topics are still worth
// serving.
func (a *Accumulator) refuseAll(b *batch, cause error) {
	for _, o := range b.outcomes() {
		o.Reason, o.Detail = connector.Refused, cause.Error()
		a.countPoison(b.bundle, o.Failure)
		b.bundle.deliver(o)
	}
	b.failSpans(cause)
	a.finish(b)
}

// refuse fails a message that the service refused in a batch of its own.
func (a *Accumulator) refuse(b *batch, cause error) {
	l, bundle := b.lane, b.bundle
	o := b.outcomes()[0]
	o.Reason, o.Detail = connector.Refused, cause.Error()
	a.countPoison(bundle, o.Failure)

	switch limit := a.config.MaxRefusals; {
	case limit > 0 && l.topic.refused(b.first()) > limit:
		a.abandon(bundle, tooManyRefusals(l.key.topic, limit, cause))
	case !bundle.wants.Failures:
		// The bundle's other messages go on, unless they would overtake this one.
		bundle.fail(&PoisonError{l.key.topic, o.Failure})
		if l.ordered() {
			a.failLane(l, bundle)
			a.dropQueued(l, bundle)
		}
	case limit > 0:
		bundle.suspects = append(bundle.suspects, o)
	default:
		bundle.deliver(o)
	}
	b.failSpans(cause)
	a.finish(b)
}

// moment is when a timeout began to run.
type moment struct {
	at       time.Time
	carrying time.Duration // What Config.Carrying returned then.
}

func (a *Accumulator) now() moment { return moment{time.Now(), a.config.Carrying()} }

// waited is the time since m that counts toward a timeout.
func (a *Accumulator) waited(m moment) time.Duration {
	return time.Since(m.at) - (a.config.Carrying() - m.carrying)
}

// withTimeout is like context.WithTimeout, but goes by [Accumulator.waited].
// When the time runs out, the context's cause is context.DeadlineExceeded.
func (a *Accumulator) withTimeout(parent context.Context, timeout time.Duration) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancelCause(parent)
	began := a.now()
	first := time.AfterFunc(timeout, func() {
		for left := timeout - a.waited(began); left > 0 && ctx.Err() == nil; left = timeout - a.waited(began) {
			select {
			case <-time.After(left):
			case <-ctx.Done():
			}
		}
		end(context.DeadlineExceeded)
	})
	return ctx, func() {
		first.Stop()
		end(nil)
	}
}
