package nativeread

import (
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// Service is where [Warn] looks subscriptions up. A test that submits a job must point it at a fake.
var Service connector.Connection

// lookUpTimeout is for all the look-ups of one submission.
var lookUpTimeout = 5 * time.Second

func warnOfSubscriptions(ctx context.Context, names []string) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	for _, name := range names {
		settings, err := lookUp(ctx, name)
		if err != nil { // No warning: only the workers need access, not whoever submits.
			logs.Info("the subscription was not checked for settings that Dataflow does not support, which takes pubsub.subscriptions.get", "subscription", name, "error", err)
			continue
		}
		for _, warning := range unsupported(settings) {
			logs.Warn(warning, "subscription", name)
		}
	}
}

func lookUp(ctx context.Context, name string) (*pubsubpb.Subscription, error) {
	service, err := dial.Resolve(Service)
	if err != nil {
		return nil, err
	}
	conn, err := dial.Open(service)
	if err != nil {
		return nil, err
	}
	defer func() { go conn.Close() }() // Close blocks if the peer has stopped reading.
	return pubsubpb.NewSubscriberClient(conn).GetSubscription(dial.Routed(ctx, "subscription", name), &pubsubpb.GetSubscriptionRequest{Subscription: name})
}

func unsupported(s *pubsubpb.Subscription) (warnings []string) {
	if s.EnableMessageOrdering {
		warnings = append(warnings, "the subscription has message ordering, which Dataflow may not keep, and which can slow it: read one without ordering, and sort in the pipeline")
	}
	if s.DeadLetterPolicy != nil {
		warnings = append(warnings, "the subscription has a dead-letter policy, which under Dataflow can take sound messages and miss failed ones: remove it, and use sink.DeadLetterTopic or sink.WriteDeadLetters")
	}
	if s.RetryPolicy != nil {
		warnings = append(warnings, "the subscription has a retry policy, whose backoff does not apply, since Dataflow retries a failure without a nack: set it to retry immediately")
	}
	if s.EnableExactlyOnceDelivery {
		warnings = append(warnings, "the subscription has exactly-once delivery, which limits how much Dataflow reads in parallel: turn it off, and rely on Dataflow's exactly-once mode")
	}
	return warnings
}
