package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"google.golang.org/api/option"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

// callsInFlight lets every ordering key have one.
const callsInFlight = 1000

// runByGoogle is the job as one would write it on Google's high-level client,
// tuned for throughput. It acks a message once it has been published.
func runByGoogle(ctx context.Context, in, out *grpc.ClientConn, r job.Rival) error {
	reader, err1 := googleClient(ctx, in)
	writer, err2 := googleClient(ctx, out)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	publisher := writer.Publisher(job.OutputTopic)
	defer publisher.Stop()
	publisher.EnableMessageOrdering = r.Ordered
	publisher.PublishSettings.CountThreshold = 1000
	publisher.PublishSettings.DelayThreshold = cmp.Or(r.BatchDelay, pubsub.DefaultPublishSettings.DelayThreshold)
	publisher.PublishSettings.NumGoroutines = callsInFlight

	subscriber := reader.Subscriber(job.InputSubscription)
	subscriber.ReceiveSettings.MaxOutstandingMessages = job.OutstandingMessages
	subscriber.ReceiveSettings.MaxOutstandingBytes = job.OutstandingBytes
	subscriber.ReceiveSettings.NumGoroutines = r.Streams

	if r.Window > 0 {
		return countByGoogle(ctx, subscriber, publisher, r.Window)
	}
	if r.Step == job.Insert {
		return insertByGoogle(ctx, subscriber, r.Database)
	}
	// Flow control cannot be the bound on calls, since it would count the time until the publish is done too.
	calling := make(chan struct{}, job.CallConcurrency)
	return subscriber.Receive(ctx, func(ctx context.Context, m *pubsub.Message) {
		if r.Step == job.Call {
			calling <- struct{}{}
			time.Sleep(job.CallTime)
			<-calling
		}
		made, err := r.Step.ByHand(connector.Message{Data: m.Data, Attributes: m.Attributes})
		if err != nil {
			m.Nack()
			return
		}
		result := publisher.Publish(ctx, &pubsub.Message{Data: made.Data, Attributes: made.Attributes, OrderingKey: m.OrderingKey})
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
	return pubsub.NewClient(ctx, job.Project, option.WithGRPCConn(conn), option.WithoutAuthentication(), option.WithTelemetryDisabled())
}
