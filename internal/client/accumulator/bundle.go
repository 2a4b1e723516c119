package accumulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
)

// Wants says which outcomes a bundle's owner will take.
type Wants struct {
	Published bool
	// Failures gives poison a place. Without one, it fails the bundle.
	Failures bool
}

// Outcome is what became of a message. With no Reason it was published, and has
// the ID that the service gave it.
type Outcome struct {
	connector.Failure
	// Tag is what the message was appended with.
	Tag any
}

// Counts sorts a bundle's messages by outcome.
type Counts struct {
	Published   int
	Poison      int // Failed by their own fault.
	Undelivered int // Failed with the bundle.
}

// Bundle is a group of messages that succeeds only if all of them do. One
// goroutine at a time may use it.
type Bundle struct {
	a      *Accumulator
	calls  context.Context // Parent of its calls, and cancelled when it is abandoned.
	cancel context.CancelFunc
	wake   chan struct{}

	hasOutcomes atomic.Bool
	validTopics map[string]bool
	stamped     map[string]string

	// Guarded by a.mu.
	wants       Wants
	batches     int
	counts      Counts
	outcomes    []Outcome
	suspects    []Outcome // Refused, but perhaps by the topic's fault.
	failedLanes []*lane
	err         error
	told        bool // Someone has received err.
	waiting     bool
	ended       bool
}

// Begin starts a bundle, which must be ended with End.
func (a *Accumulator) Begin(wants Wants) *Bundle {
	b := &Bundle{a: a, wants: wants, wake: make(chan struct{}, 1)}
	b.calls, b.cancel = context.WithCancel(context.Background())
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bundles[b] = struct{}{}
	return b
}

// Append copies m into a batch, with the stamps added to its attributes. It
// blocks while the budget is spent. An error means that the bundle has failed.
func (b *Bundle) Append(ctx context.Context, m *connector.Message, stamps map[string]string, tag any) error {
	a := b.a
	sent := *m
	sent.Topic = cmp.Or(m.Topic, a.config.Topic)
	if len(stamps) > 0 {
		sent.Attributes = b.stamp(m.Attributes, stamps)
	}
	size, err := b.check(&sent)
	if err != nil {
		if _, unstamped := limits.Check(sent.Topic, m); unstamped == nil && b.checkTopic(sent.Topic) == nil {
			err = fmt.Errorf("with the attributes that the sink adds, %w", err)
		}
		sent.Attributes = m.Attributes
		return b.Reject(connector.Failure{Message: sent, Reason: connector.Invalid, Detail: err.Error()}, tag)
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	cost := a.costOf(size)
	blockedAt, err := a.awaitRoom(ctx, b, sent.Topic, cost)
	if err != nil {
		return err
	}
	l := a.laneFor(laneKey{sent.Topic, sent.OrderingKey})
	if len(l.failedBy) > 0 {
		b.fail(l.failedBy[0].err)
		a.failLane(l, b)
		return b.tell()
	}
	a.budget.used += cost
	a.add(l, b, &sent, size, cost, tag, blockedAt)
	return nil
}

func (b *Bundle) stamp(attributes, stamps map[string]string) map[string]string {
	if b.stamped == nil {
		b.stamped = map[string]string{}
	}
	clear(b.stamped)
	maps.Copy(b.stamped, attributes)
	maps.Copy(b.stamped, stamps)
	return b.stamped
}

func (b *Bundle) check(m *connector.Message) (size int, err error) {
	if err := b.checkTopic(m.Topic); err != nil {
		return 0, err
	}
	return limits.Check(m.Topic, m)
}

func (b *Bundle) checkTopic(topic string) error {
	const remembered = 1024
	if topic == "" {
		return errors.New("the message names no topic, and the sink has none")
	}
	if topic == b.a.config.Topic || b.validTopics[topic] {
		return nil
	}
	if _, err := names.Topic("", topic); err != nil {
		return err
	}
	if b.validTopics == nil || len(b.validTopics) == remembered {
		b.validTopics = map[string]bool{}
	}
	b.validTopics[topic] = true
	return nil
}

// Reject gives its outcome to a message that cannot be sent. An error means
// that the bundle has failed.
func (b *Bundle) Reject(f connector.Failure, tag any) error {
	a := b.a
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.refusal(b); err != nil {
		return err
	}
	topic := cmp.Or(f.Message.Topic, a.config.Topic)
	a.countPoison(b, f)
	if b.wants.Failures {
		b.deliver(Outcome{f, tag})
		return nil
	}
	b.fail(&PoisonError{topic, f})
	if key := f.Message.OrderingKey; key != "" {
		a.failLane(a.laneFor(laneKey{topic, key}), b)
		a.dispatch()
	}
	return b.tell()
}

// Wait sends what lingers, and returns once every message has its outcome. The
// error is the bundle's first failure.
func (b *Bundle) Wait(ctx context.Context) error {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	if b.batches > 0 {
		b.a.flush()
	}
	for b.batches > 0 {
		if ctx.Err() != nil {
			return cmp.Or(b.tell(), ctx.Err())
		}
		b.sleep(ctx, nil)
	}
	b.clearSuspects()
	return b.tell()
}

// Take returns the wanted outcomes that have come since the last call. It is
// cheap enough to call after every append.
func (b *Bundle) Take() []Outcome {
	if !b.hasOutcomes.Load() {
		return nil
	}
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	outcomes := b.outcomes
	b.outcomes = nil
	b.hasOutcomes.Store(false)
	return outcomes
}

// Counts returns the outcomes so far.
func (b *Bundle) Counts() Counts {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	return b.counts
}

// End reopens the lanes that the bundle failed, and does not block. Messages
// without an outcome go on, and if one fails, Close says so.
func (b *Bundle) End() {
	a := b.a
	a.mu.Lock()
	defer a.mu.Unlock()
	if b.ended {
		return
	}
	for _, o := range slices.Concat(b.outcomes, b.suspects) {
		if o.Reason != "" {
			b.fail(&PoisonError{o.Message.Topic, o.Failure})
		}
	}
	b.ended, b.wants, b.outcomes, b.suspects = true, Wants{}, nil, nil
	for _, l := range b.failedLanes {
		l.failedBy = slices.DeleteFunc(l.failedBy, func(other *Bundle) bool { return other == b })
		a.review(l)
	}
	b.failedLanes = nil
	b.retireIfDone()
}

func (b *Bundle) retireIfDone() {
	if b.ended && b.batches == 0 {
		b.cancel()
		b.a.noteUnreported(b)
		delete(b.a.bundles, b)
	}
}

func (b *Bundle) deliver(outcomes ...Outcome) {
	if len(outcomes) > 0 {
		b.outcomes = append(b.outcomes, outcomes...)
		b.hasOutcomes.Store(true)
	}
}

// clearSuspects hands over refused messages, unless the topic has been blamed.
func (b *Bundle) clearSuspects() {
	if b.err == nil {
		b.deliver(b.suspects...)
	}
	b.suspects = nil
}

func (b *Bundle) tell() error {
	b.told = b.err != nil
	return b.err
}

// sleep gives up the lock until something may have changed.
func (b *Bundle) sleep(ctx context.Context, timeout <-chan time.Time) {
	b.waiting = true
	b.a.mu.Unlock()
	select {
	case <-b.wake:
	case <-timeout:
	case <-ctx.Done():
	}
	b.a.mu.Lock()
	b.waiting = false
}

func (b *Bundle) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}
