package main

import (
	"context"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// relayBare publishes and acks each response as it comes, with the generated
// client. It keeps no leases, retries nothing, and ends at the first error.
func relayBare(ctx context.Context, in, out *grpc.ClientConn) error {
	subscriber, publisher := pb.NewSubscriberClient(in), pb.NewPublisherClient(out)
	group, calls := errgroup.WithContext(ctx)
	stream, err := subscriber.StreamingPull(calls)
	if err != nil {
		return err
	}
	err = stream.Send(&pb.StreamingPullRequest{
		Subscription: job.InputSubscription, StreamAckDeadlineSeconds: 600,
		MaxOutstandingMessages: job.OutstandingMessages, MaxOutstandingBytes: job.OutstandingBytes,
	})
	if err != nil {
		return err
	}
	group.Go(func() error {
		for {
			response, err := stream.Recv()
			if err != nil {
				return err
			}
			group.Go(func() error { return forward(calls, publisher, subscriber, response.ReceivedMessages) })
		}
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func forward(ctx context.Context, publisher pb.PublisherClient, subscriber pb.SubscriberClient, received []*pb.ReceivedMessage) error {
	if len(received) == 0 {
		return nil
	}
	ack := &pb.AcknowledgeRequest{Subscription: job.InputSubscription, AckIds: make([]string, len(received))}
	byKey := map[string][]*pb.PubsubMessage{} // A request may have one ordering key.
	for i, r := range received {
		m := r.Message
		m.MessageId, m.PublishTime = "", nil
		ack.AckIds[i], byKey[m.OrderingKey] = r.AckId, append(byKey[m.OrderingKey], m)
	}
	var publishes errgroup.Group
	for _, messages := range byKey {
		publishes.Go(func() error {
			_, err := publisher.Publish(ctx, &pb.PublishRequest{Topic: job.OutputTopic, Messages: messages})
			return err
		})
	}
	if err := publishes.Wait(); err != nil {
		return err
	}
	_, err := subscriber.Acknowledge(ctx, ack)
	return err
}
