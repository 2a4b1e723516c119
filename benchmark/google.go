package main

import (
	"context"
	"errors"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
)

// googleBatchDelay is the client's default.
const googleBatchDelay = 10 * time.Millisecond

// relayByGoogle is a relay as one would write it on Google's high-level client,
// tuned for throughput. It acks a message once it has been published.
func relayByGoogle(ctx context.Context, in, out *grpc.ClientConn, ordered bool, batchDelay time.Duration) error {
	reader, err1 := googleClient(ctx, in)
	writer, err2 := googleClient(ctx, out)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	publisher := writer.Publisher(outputTopic)
	defer publisher.Stop()
	publisher.EnableMessageOrdering = ordered
	publisher.PublishSettings.CountThreshold = 1000
	publisher.PublishSettings.DelayThreshold = batchDelay
	publisher.PublishSettings.NumGoroutines = distinct // Lets every key have a call in flight.

	subscriber := reader.Subscriber(inputSubscription)
	subscriber.ReceiveSettings.MaxOutstandingMessages = outstandingMessages
	subscriber.ReceiveSettings.MaxOutstandingBytes = outstandingBytes

	return subscriber.Receive(ctx, func(ctx context.Context, m *pubsub.Message) {
		result := publisher.Publish(ctx, &pubsub.Message{Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey})
		// Waiting in the callback costs more CPU, and would leave an ordering
		// key one message to a batch.
		go func() {
			if _, err := result.Get(context.Background()); err != nil {
				m.Nack()
				return
			}
			m.Ack()
		}()
	})
}

func googleClient(ctx context.Context, conn *grpc.ClientConn) (*pubsub.Client, error) {
	return pubsub.NewClient(ctx, project, option.WithGRPCConn(conn), option.WithoutAuthentication(), option.WithTelemetryDisabled())
}
