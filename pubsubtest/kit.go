package pubsubtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/googleemulator"
)

// Kit is a [Server] that belongs to a test. The methods that it adds fail the
// test instead of returning errors, so call them from the test's goroutine.
type Kit struct {
	*Server
	// Timeout bounds each wait. It starts at two minutes, since process.Map retries a
	// message for a minute.
	Timeout time.Duration

	t testing.TB
}

// New starts a server on loopback, and closes it when the test ends. If
// [Emulator] is asked for and missing, the test is skipped, or fails where the
// environment variable CI is set.
func New(t testing.TB, options ...Option) *Kit {
	t.Helper()
	s, err := Listen("127.0.0.1:0", options...)
	if errors.Is(err, googleemulator.ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skipf("pubsubtest: %v", err)
	}
	k := &Kit{Server: s, Timeout: 2 * time.Minute, t: t}
	k.check(err)
	t.Cleanup(s.Close)
	return k
}

// Text returns one message for each payload.
func Text(payloads ...string) []connector.Message {
	messages := make([]connector.Message, len(payloads))
	for i, payload := range payloads {
		messages[i].Data = []byte(payload)
	}
	return messages
}

// Payloads returns the data of each message.
func Payloads(messages []connector.Message) []string {
	payloads := make([]string, len(messages))
	for i, m := range messages {
		payloads[i] = string(m.Data)
	}
	return payloads
}

// Publish publishes any number of messages, in order.
func (k *Kit) Publish(topic string, messages ...connector.Message) {
	k.t.Helper()
	ctx, cancel := k.context()
	defer cancel()
	k.check(k.Send(ctx, topic, messages...))
}

// PublishAt is Publish with a publish time of your choice, past or future. The
// messages are delivered at once. It fails on Google's emulator.
func (k *Kit) PublishAt(topic string, publishTime time.Time, messages ...connector.Message) {
	k.t.Helper()
	k.check(k.SendAt(topic, publishTime, messages...))
}

// Await waits for the next n messages of a subscription, and acks them.
func (k *Kit) Await(subscription string, n int) []connector.Message {
	k.t.Helper()
	ctx, cancel := k.context()
	defer cancel()
	messages, err := k.Receive(ctx, subscription, n)
	k.check(err)
	return messages
}

// Drain acks and returns all that a subscription can deliver now. After a
// pipeline has stopped, it shows duplicates and strays.
func (k *Kit) Drain(subscription string) []connector.Message {
	k.t.Helper()
	messages, err := k.front.Drain(k.Subscription(subscription))
	k.check(err)
	return messages
}

// AwaitAcked waits until every message of a subscription is acked.
func (k *Kit) AwaitAcked(subscription string) {
	k.t.Helper()
	ctx, cancel := k.context()
	defer cancel()
	// A misspelt name has no backlog either.
	if err := k.front.CheckSubscription(ctx, k.Subscription(subscription)); err != nil {
		k.t.Fatalf("pubsubtest: subscription %q: %v", subscription, err)
	}
	if err := broker.Await(ctx, func() bool { return k.Stats(subscription).Backlog == 0 }); err != nil {
		k.t.Fatalf("pubsubtest: %q still has unacked messages: %v: %+v", subscription, err, k.Stats(subscription))
	}
}

// Eventually waits until condition holds. If it times out, the failure names what.
func (k *Kit) Eventually(what string, condition func() bool) {
	k.t.Helper()
	ctx, cancel := k.context()
	defer cancel()
	if err := broker.Await(ctx, condition); err != nil {
		k.t.Fatalf("pubsubtest: waiting for %s: %v", what, err)
	}
}

// context is not the test's, so that the kit still works in a Cleanup.
func (k *Kit) context() (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.Background(), k.Timeout, fmt.Errorf("gave up after %v", k.Timeout))
}

func (k *Kit) check(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatalf("pubsubtest: %v", err)
	}
}
