package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// Subscription describes a subscription for [CreateIfMissing]. Only Topic is
// needed; the others default as the service does.
type Subscription struct {
	// Topic is a full name.
	Topic string
	// AckDeadline, 10 s to 10 min, matters only to other clients: [Read] sets its
	// own leases.
	AckDeadline time.Duration
	Ordered     bool
	Filter      string
	// Retention is how long unacked messages are kept: 10 min to 31 days.
	Retention time.Duration
	// DeadLetterTopic, a full name, receives a message after MaxDeliveryAttempts, 5 to 100.
	DeadLetterTopic     string
	MaxDeliveryAttempts int
}

func (d Subscription) check() error {
	if _, err := names.Topic("", d.Topic); err != nil {
		return fmt.Errorf("field Topic: %w", err)
	}
	if _, err := names.Topic("", d.DeadLetterTopic); err != nil && (d.DeadLetterTopic != "" || d.MaxDeliveryAttempts != 0) {
		return fmt.Errorf("field DeadLetterTopic: %w", err)
	}
	return errors.Join(
		within("AckDeadline", d.AckDeadline, 10*time.Second, 10*time.Minute),
		within("Retention", d.Retention, 10*time.Minute, 31*24*time.Hour),
		within("MaxDeliveryAttempts", d.MaxDeliveryAttempts, 5, 100),
		within("the bytes of Filter", len(d.Filter), 1, 256),
	)
}

// within checks that a value is in the service's range, or is zero for the
// default.
func within[N int | time.Duration](field string, value, least, most N) error {
	if value != 0 && (value < least || value > most) {
		return fmt.Errorf("%s is %v: the service allows %v to %v", field, value, least, most)
	}
	return nil
}

// request returns what to create for in, or nil.
func (in input) request() *pubsubpb.Subscription {
	d := in.Create
	if d == nil {
		return nil
	}
	sub := &pubsubpb.Subscription{
		Name:                  in.Subscription,
		Topic:                 d.Topic,
		AckDeadlineSeconds:    int32(d.AckDeadline / time.Second),
		EnableMessageOrdering: d.Ordered,
		Filter:                d.Filter,
	}
	if d.Retention != 0 {
		sub.MessageRetentionDuration = durationpb.New(d.Retention)
	}
	if d.DeadLetterTopic != "" {
		sub.DeadLetterPolicy = &pubsubpb.DeadLetterPolicy{DeadLetterTopic: d.DeadLetterTopic, MaxDeliveryAttempts: int32(cmp.Or(d.MaxDeliveryAttempts, 5))}
	}
	if in.Temporary {
		sub.ExpirationPolicy = &pubsubpb.ExpirationPolicy{Ttl: durationpb.New(statedir.TopicLife)}
	}
	return sub
}

// administer makes one call on a connection of its own, and repeats it for a
// few seconds if the service is unreachable.
func administer(ctx context.Context, c connector.Connection, subscription string, call func(context.Context, pubsubpb.SubscriberClient) error) error {
	conn, err := dial.Open(c)
	if err != nil {
		return err
	}
	defer func() { go conn.Close() }() // Close blocks if the peer has stopped reading.
	ctx, cancel := context.WithTimeout(dial.Routed(ctx, "subscription", subscription), time.Minute)
	defer cancel()
	backoff, giveUp := gax.Backoff{Initial: 100 * time.Millisecond, Max: time.Second}, time.Now().Add(5*time.Second)
	for {
		err := call(ctx, pubsubpb.NewSubscriberClient(conn))
		if err == nil || !errs.Retryable(err) || time.Now().After(giveUp) || gax.Sleep(ctx, backoff.Pause()) != nil {
			return err
		}
	}
}
