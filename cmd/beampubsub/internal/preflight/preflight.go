// Package preflight looks at a subscription's settings for mistakes that no
// error would ever show. An account that may only subscribe cannot read those
// settings, so a look-up that fails finds nothing.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
)

const (
	// headStart is how long the job waits for the check. It is short, since a silent
	// endpoint must be reported soon.
	headStart     = 500 * time.Millisecond
	lookUpTimeout = time.Minute
)

// Route is the way that a job's messages take.
type Route struct {
	Connection          connector.Connection
	Subscription, Topic string
	DeadLetterTopic     string // If there is one.
	// Ordered says that the user counts on each key's order.
	Ordered bool
}

// Guard calls run, unless the route is a loop. If the loop is found only after run
// has begun, Guard stops run.
func (r Route) Guard(ctx context.Context, run func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var loop error
	checked := make(chan struct{})
	go func() {
		defer close(checked)
		if loop = r.check(ctx); loop != nil {
			stop()
		}
	}()
	select {
	case <-checked:
		if loop != nil {
			return loop
		}
	case <-time.After(headStart):
	}
	err := run(ctx)
	stop()
	select {
	case <-checked:
		if loop != nil {
			return errors.Join(loop, err)
		}
	case <-time.After(headStart / 10): // A search for credentials heeds no context.
	}
	return err
}

func (r Route) check(ctx context.Context) error {
	subscription, err := LookUp(ctx, r.Connection, r.Subscription)
	switch {
	case err != nil:
		slog.Debug("the subscription's settings cannot be read", "subscription", r.Subscription, "error", err)
	case subscription.GetTopic() == r.Topic:
		return fmt.Errorf("topic %s feeds subscription %s, so what is published would be read again for ever: publish to another topic", r.Topic, r.Subscription)
	case r.DeadLetterTopic != "" && subscription.GetTopic() == r.DeadLetterTopic:
		return fmt.Errorf("dead-letter topic %s feeds subscription %s, so each dead letter would be read as a message: choose another topic", r.DeadLetterTopic, r.Subscription)
	case r.Ordered && !subscription.GetEnableMessageOrdering():
		slog.Warn("the subscription delivers in any order, so no order can be kept: read through one that was created with message ordering", "subscription", r.Subscription)
	}
	return nil
}

// LookUp returns the settings of a subscription.
func LookUp(ctx context.Context, c connector.Connection, subscription string) (*pubsubpb.Subscription, error) {
	conn, err := dial.Open(c)
	if err != nil {
		return nil, err
	}
	defer func() { go conn.Close() }() // It blocks if the peer has stopped reading.
	ctx, cancel := context.WithTimeout(dial.Routed(ctx, "subscription", subscription), lookUpTimeout)
	defer cancel()
	return pubsubpb.NewSubscriberClient(conn).GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: subscription})
}
