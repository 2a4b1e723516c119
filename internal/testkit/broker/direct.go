package broker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
)

// The methods in this file set a scene and look at the result. They go straight
// to the backend, so no fault hits them and Calls does not count them. Names are
// full names.

// Do makes a unary call. Response may be nil.
func (f *Front) Do(ctx context.Context, method Method, request, response proto.Message) error {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return err
	}
	reply, err := f.backend.Call(ctx, method, encoded)
	if err != nil || response == nil {
		return err
	}
	return proto.Unmarshal(reply, response)
}

// CreateTopic creates a topic.
func (f *Front) CreateTopic(name string) error {
	return f.Do(context.Background(), CreateTopic, &pb.Topic{Name: name}, nil)
}

// CreateSubscription creates a subscription.
func (f *Front) CreateSubscription(config *pb.Subscription) error {
	return f.Do(context.Background(), CreateSubscription, config, nil)
}

// CheckSubscription fails unless a subscription exists.
func (f *Front) CheckSubscription(ctx context.Context, name string) error {
	return f.Do(ctx, GetSubscription, &pb.GetSubscriptionRequest{Subscription: name}, nil)
}

// DeleteTopic deletes a topic. Its subscriptions keep their backlog.
func (f *Front) DeleteTopic(name string) error {
	return f.Do(context.Background(), DeleteTopic, &pb.DeleteTopicRequest{Topic: name}, nil)
}

// DeleteSubscription deletes a subscription, and ends its streams with NotFound.
func (f *Front) DeleteSubscription(name string) error {
	return f.Do(context.Background(), DeleteSubscription, &pb.DeleteSubscriptionRequest{Subscription: name}, nil)
}

// Publish publishes any number of messages, in order, in as few requests as the
// limits allow.
func (f *Front) Publish(ctx context.Context, topic string, messages ...connector.Message) error {
	return publishAll(topic, messages, func(request []byte) ([]byte, error) { return f.backend.Call(ctx, Publish, request) })
}

// PublishAt is Publish with a publish time of the caller's choice. Only the
// in-memory broker can do that.
func (f *Front) PublishAt(topic string, at time.Time, messages ...connector.Message) error {
	m, ok := f.backend.(memory)
	if !ok {
		return errors.New("only the in-memory broker can set a publish time: Google's emulator uses its own clock")
	}
	if at.Before(time.Unix(0, 0)) || at.After(time.Unix(0, math.MaxInt64)) {
		return fmt.Errorf("the publish time is %v; it must be from 1970 to 2262", at)
	}
	return publishAll(topic, messages, func(request []byte) ([]byte, error) {
		return m.publish(request, func() time.Time { return at })
	})
}

func publishAll(topic string, messages []connector.Message, publish func(request []byte) ([]byte, error)) error {
	for first := 0; first < len(messages); {
		request := appendField(nil, publishTopic, topic)
		next := first
		for ; next < len(messages) && next-first < maxRequestMessages; next++ {
			longer := appendField(request, publishMessages, encodeMessage(messages[next]))
			if next > first && (len(longer) > maxRequestBytes || messages[next].OrderingKey != messages[first].OrderingKey) {
				break
			}
			request = longer
		}
		if _, err := publish(request); err != nil {
			return fmt.Errorf("published %d of %d messages to %q: %w", first, len(messages), topic, withSchemaCause(err))
		}
		first = next
	}
	return nil
}

// Receive pulls and acks until it has n messages. If ctx ends first, it returns
// those that it has, and an error.
func (f *Front) Receive(ctx context.Context, subscription string, n int) ([]connector.Message, error) {
	var messages []connector.Message
	var pullErr error
	err := Await(ctx, func() bool {
		var more []connector.Message
		more, pullErr = f.take(subscription, n-len(messages))
		messages = append(messages, more...)
		return pullErr != nil || len(messages) >= n
	})
	if err == nil {
		err = pullErr
	}
	if err != nil {
		return messages, fmt.Errorf("received %d of %d messages from %q: %w", len(messages), n, subscription, err)
	}
	return messages, nil
}

// Drain pulls and acks all that can be delivered now.
func (f *Front) Drain(subscription string) ([]connector.Message, error) {
	return f.take(subscription, math.MaxInt)
}

// take has no context, since a call cut short would leave messages leased, or
// acked and not returned.
func (f *Front) take(subscription string, limit int) ([]connector.Message, error) {
	ctx := context.Background()
	var messages []connector.Message
	for len(messages) < limit {
		var pulled pb.PullResponse
		err := f.Do(ctx, Pull, &pb.PullRequest{
			Subscription:      subscription,
			MaxMessages:       int32(min(limit-len(messages), maxResponseMessages)),
			ReturnImmediately: true, //nolint:staticcheck // It cannot miss a message on a test server.
		}, &pulled)
		if err != nil || len(pulled.ReceivedMessages) == 0 {
			return messages, err
		}
		ack := &pb.AcknowledgeRequest{Subscription: subscription}
		for _, received := range pulled.ReceivedMessages {
			m := received.Message
			messages = append(messages, connector.Message{
				Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey,
				ID: m.MessageId, PublishTime: m.PublishTime.AsTime(), DeliveryAttempt: int(received.DeliveryAttempt),
			})
			ack.AckIds = append(ack.AckIds, received.AckId)
		}
		if err := f.Do(ctx, Acknowledge, ack, nil); err != nil {
			return messages, err
		}
	}
	return messages, nil
}

// Await polls until condition holds, or ctx ends.
func Await(ctx context.Context, condition func() bool) error {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 20*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
