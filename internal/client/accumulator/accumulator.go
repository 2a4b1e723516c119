// Package accumulator batches messages for the Publish call and sees each to
// one outcome, in the manner of Kafka's RecordAccumulator.
//
// A lane is a topic and an ordering key. A [Group] appends to its open batch in
// a lane. Batches that are full, have lingered or were flushed are drained in
// turn across lanes, and a lane with a key has one in flight. A batch that may
// yet succeed returns to the front of its lane until its deadline; one that is
// refused is halved until the culprits stand alone.
//
// Appends block while more is waiting than the link carries in about two
// seconds, so a slow link slows the caller and times nothing out.
//
// Goroutines and timers exist only while there are batches.
package accumulator

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// Config is an accumulator's settings. Only Topic, Linger, MaxRefusals, Rate,
// Schemaless, Carrying and Tracer may be zero.
type Config struct {
	// Topic is for messages that name none.
	Topic string

	BatchMessages int
	BatchBytes    int
	Linger        time.Duration
	MaxInFlight   int

	// Budget bounds the bytes that wait for an outcome. A message larger than
	// the budget takes all of it. On a slow link less of it is used.
	Budget int

	// DeliveryTimeout runs from the call of Append, and covers every retry.
	DeliveryTimeout time.Duration

	// MaxRefusals is how many messages in a row a topic may refuse before the
	// topic is blamed. Zero is no limit.
	MaxRefusals int

	// Rate is the most messages that are appended in a second. Zero is no limit.
	Rate float64

	// Schemaless reports whether a topic is known to have no schema. It may block.
	Schemaless func(ctx context.Context, topic string) bool

	// Carrying returns the time so far in which a slow link was seen to carry
	// requests. No timeout counts that time. It must not block.
	Carrying func() time.Duration

	Tracer *tracing.Tracer

	// Send makes one attempt, and should return soon after ctx ends. If the
	// attempt has timed out, the cause of ctx is context.DeadlineExceeded.
	Send func(ctx context.Context, request Request) Reply

	// Expired words the error for a delivery timeout. The cause is the error of
	// the latest attempt, or nil. It must not block.
	Expired func(topic string, cause error) error
}

// NoTopic stands in logs and metrics for the topic of an accumulator without one.
const NoTopic = "dynamic"

// ErrClosed refuses an append after Close or Abort, and fails what Abort found.
var ErrClosed = errors.New("the publisher was closed before the message was published")

// Accumulator is shared by concurrent bundles.
type Accumulator struct {
	config  Config
	metrics *metrics.Sink
	pacer   *rate.Limiter // Nil without a Rate.

	// mu guards all below, and every lane, batch and bundle, but for the
	// contents of a frozen batch, which never change.
	mu        sync.Mutex
	lanes     map[laneKey]*lane
	topics    map[string]*topic
	bundles   map[*Group]struct{} // The groups that have not ended, or still have batches.
	lingering []*lane             // The lanes with batches that are not ready yet.
	linger    *time.Timer         // Runs while some lane lingers.
	turns     []*lane             // The lanes that wait to send, each drainable when it joined.
	batches   int                 // How many have no outcome yet.
	senders   int
	arrivals  arrivals
	budget    budget
	allowance allowance
	warnedAt  time.Time

	unreported error // The first failure of a bundle that ended without hearing of it.
	closed     bool
	emptied    chan struct{} // Closed when no batch is left after closing.
}

// New returns an accumulator, which must be ended with Abort.
func New(config Config) *Accumulator {
	if config.Carrying == nil {
		config.Carrying = func() time.Duration { return 0 }
	}
	a := &Accumulator{
		allowance: newAllowance(config),
		config:    config,
		metrics:   metrics.ForSink(cmp.Or(config.Topic, NoTopic)),
		pacer:     newPacer(config.Rate),
		lanes:     map[laneKey]*lane{},
		topics:    map[string]*topic{},
		bundles:   map[*Group]struct{}{},
		emptied:   make(chan struct{}),
	}
	a.metrics.BudgetLimit.Add(float64(config.Budget))
	a.metrics.Allowance.Add(float64(a.allowance.bytes))
	return a
}

// Close refuses new appends and waits until every message has its outcome. It
// returns a failure that no bundle has received, or the error of ctx.
func (a *Accumulator) Close(ctx context.Context) error {
	a.mu.Lock()
	a.refuseAppends()
	a.flush()
	idle := a.batches == 0
	a.mu.Unlock()

	if !idle {
		select {
		case <-a.emptied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	for b := range a.bundles {
		a.noteUnreported(b)
	}
	err := a.unreported
	a.unreported = nil
	return err
}

// Abort refuses new appends, fails what is queued and cancels the calls in
// flight. It does not wait for them.
func (a *Accumulator) Abort() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.refuseAppends()
	for b := range a.bundles {
		if b.batches > 0 {
			a.abandon(b, ErrClosed)
		}
	}
	a.flush()
}

func (a *Accumulator) refuseAppends() {
	if a.closed {
		return
	}
	a.closed = true
	a.metrics.BudgetLimit.Sub(float64(a.config.Budget))
	a.metrics.Allowance.Sub(float64(a.allowance.bytes))
	for b := range a.bundles {
		b.signal()
	}
}

func (a *Accumulator) noteUnreported(b *Group) {
	// A bundle that is waiting is about to be told.
	if b.err == nil || b.told || b.waiting {
		return
	}
	b.told = true
	if a.unreported == nil {
		a.unreported = b.err
	}
}
