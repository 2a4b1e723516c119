package accumulator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// Wants says which outcomes a bundle's owner will take.
type Wants struct {
	Published bool
	// Tags is for an owner that needs only to know which messages were published.
	// It spares the cost of reading each back. See [Group.TakeTags].
	Tags bool
	// Failures says that the owner takes the messages that are themselves at
	// fault. Otherwise such a message fails the bundle.
	Failures bool
	// Stopping, if not nil, is closed when the owner has been told to stop.
	Stopping <-chan struct{}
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

// A Group is messages that succeed or fail together, such as those of one Beam
// bundle, and this package calls any group a bundle. One goroutine at a time
// may use it.
type Group struct {
	a      *Accumulator
	calls  context.Context // Parent of its calls, and cancelled when it is abandoned.
	cancel context.CancelFunc
	wake   chan struct{}

	hasOutcomes atomic.Bool
	validTopics map[string]bool
	// These are reused for the attributes of each message.
	stamped, traced map[string]string
	encoded         attributes

	// Guarded by a.mu.
	wants       Wants
	tags        []any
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
func (a *Accumulator) Begin(wants Wants) *Group {
	b := &Group{a: a, wants: wants, wake: make(chan struct{}, 1)}
	b.calls, b.cancel = context.WithCancel(context.Background())
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bundles[b] = struct{}{}
	return b
}

// Append copies m into a batch, with the stamps added to its attributes. It
// blocks for the rate, and while the budget is spent. An error means that the bundle has failed.
func (b *Group) Append(ctx context.Context, m *connector.Message, stamps map[string]string, tag any) error {
	a := b.a
	sent := *m
	sent.Topic = cmp.Or(m.Topic, a.config.Topic)
	sent.Attributes = b.attributesToSend(ctx, &sent, stamps)
	size, span, err := b.check(&sent)
	if err != nil {
		if _, unstamped := limits.Check(sent.Topic, m); unstamped == nil && len(stamps) > 0 && b.checkTopic(sent.Topic) == nil {
			err = fmt.Errorf("with the attributes that the sink adds, %w", err)
		}
		sent.Attributes = m.Attributes
		return b.Reject(connector.Failure{Message: sent, Reason: connector.Invalid, Detail: err.Error()}, tag)
	}

	err = b.admit(ctx, &sent, size, entry{tag: tag, span: span})
	if err != nil && span != nil {
		tracing.End(span, err)
	}
	return err
}

// admit waits until a valid message may be batched, and batches it.
func (b *Group) admit(ctx context.Context, m *connector.Message, size int, e entry) error {
	a := b.a
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pacer != nil {
		b.awaitRate(ctx)
	}
	e.cost = a.costOf(size)
	blockedAt, err := a.awaitRoom(ctx, b, m.Topic, e.cost)
	if err != nil {
		return err
	}
	l := a.laneFor(laneKey{m.Topic, m.OrderingKey})
	if len(l.failedBy) > 0 {
		b.fail(l.failedBy[0].err)
		a.failLane(l, b)
		return b.tell()
	}
	a.budget.used += e.cost
	a.add(l, b, m, size, e, blockedAt)
	return nil
}

func (b *Group) check(m *connector.Message) (size int, span trace.Span, err error) {
	if err := b.checkTopic(m.Topic); err != nil {
		return 0, nil, err
	}
	if b.a.config.Tracer != nil {
		return b.checkTraced(m)
	}
	size, err = b.encoded.check(m.Topic, m)
	return size, nil, err
}

func (b *Group) checkTopic(topic string) error {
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

// Reject records the failure of a message that cannot be sent. An error means
// that the bundle has failed.
func (b *Group) Reject(f connector.Failure, tag any) error {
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
func (b *Group) Wait(ctx context.Context) error {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	if b.batches > 0 {
		b.a.flush()
	}
	for b.batches > 0 {
		if ctx.Err() != nil {
			return cmp.Or(b.tell(), ctx.Err())
		}
		b.sleep(ctx, nil, nil)
	}
	b.clearSuspects()
	return b.tell()
}

// Take returns the wanted outcomes that have come since the last call. It is
// cheap enough to call after every append.
func (b *Group) Take() []Outcome {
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

// TakeTags returns the tags of the messages published since the last call, if
// [Wants.Tags] is set.
func (b *Group) TakeTags() (tags []any) {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	tags, b.tags = b.tags, nil
	return tags
}

// Counts returns the outcomes so far.
func (b *Group) Counts() Counts {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	return b.counts
}

// Abandon fails the bundle with err, and gives up its messages. Any goroutine may call it.
func (b *Group) Abandon(err error) {
	b.a.mu.Lock()
	defer b.a.mu.Unlock()
	b.a.abandon(b, err)
	b.a.dispatch()
}

// End reopens the lanes that the bundle failed, and does not block. Messages
// without an outcome go on, and if one fails, Close says so.
func (b *Group) End() {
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
		l.failedBy = slices.DeleteFunc(l.failedBy, func(other *Group) bool { return other == b })
		a.review(l)
	}
	b.failedLanes = nil
	b.retireIfDone()
}

func (b *Group) retireIfDone() {
	if b.ended && b.batches == 0 {
		b.cancel()
		b.a.noteUnreported(b)
		delete(b.a.bundles, b)
	}
}

func (b *Group) deliver(outcomes ...Outcome) {
	if len(outcomes) > 0 {
		b.outcomes = append(b.outcomes, outcomes...)
		b.hasOutcomes.Store(true)
	}
}

// clearSuspects delivers the refused messages as failures of their own, unless
// the bundle has failed, as when the topic was blamed.
func (b *Group) clearSuspects() {
	if b.err == nil {
		b.deliver(b.suspects...)
	}
	b.suspects = nil
}

func (b *Group) tell() error {
	b.told = b.err != nil
	return b.err
}

// sleep gives up the lock until something may have changed, and reports whether that is a stop.
func (b *Group) sleep(ctx context.Context, timeout <-chan time.Time, stopping <-chan struct{}) (stopped bool) {
	b.waiting = true
	b.a.mu.Unlock()
	select {
	case <-b.wake:
	case <-timeout:
	case <-ctx.Done():
	case <-stopping:
		stopped = true
	}
	b.a.mu.Lock()
	b.waiting = false
	return stopped
}

func (b *Group) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}
