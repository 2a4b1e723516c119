package pubsubtest

import (
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Option configures [New] and [Listen].
type Option func(*config)

type config struct {
	emulator  bool
	resources []func(*Server) error
}

// Emulator serves from Google's emulator instead of the in-memory broker. It is
// looked for under CLOUDSDK_ROOT_DIR, or else beside the gcloud on the PATH.
func Emulator() Option { return func(c *config) { c.emulator = true } }

// Topic creates a topic, and plain subscriptions to it.
func Topic(name string, subscriptions ...string) Option {
	return func(c *config) {
		c.resources = append(c.resources, func(s *Server) error { return s.CreateTopic(name) })
		for _, subscription := range subscriptions {
			Subscription(name, subscription)(c)
		}
	}
}

// Subscription creates a subscription with options, and its topic.
func Subscription(topic, name string, options ...SubscriptionOption) Option {
	return func(c *config) {
		c.resources = append(c.resources, func(s *Server) error { return s.CreateSubscription(topic, name, options...) })
	}
}

// SubscriptionOption configures a subscription. Write your own for a setting
// that has none here.
type SubscriptionOption func(*pb.Subscription)

// Ordered delivers each ordering key's messages in order.
func Ordered() SubscriptionOption {
	return func(s *pb.Subscription) { s.EnableMessageOrdering = true }
}

// ExactlyOnce reports the result of each ack, and refuses late ones.
func ExactlyOnce() SubscriptionOption {
	return func(s *pb.Subscription) { s.EnableExactlyOnceDelivery = true }
}

// Filter delivers only the messages that match, in Pub/Sub's filter language.
func Filter(expression string) SubscriptionOption {
	return func(s *pb.Subscription) { s.Filter = expression }
}

// AckDeadline sets the lease of a Pull, from 10 s to 10 min. A stream sets its own.
func AckDeadline(d time.Duration) SubscriptionOption {
	return func(s *pb.Subscription) { s.AckDeadlineSeconds = int32(max(1, min(d, time.Hour)/time.Second)) }
}

// DeadLetterPolicy forwards a message to topic, which is created if need be,
// after 5 to 100 attempts. It also makes deliveries carry their attempt.
func DeadLetterPolicy(topic string, attempts int32) SubscriptionOption {
	return func(s *pb.Subscription) {
		s.DeadLetterPolicy = &pb.DeadLetterPolicy{DeadLetterTopic: fullName("topics", topic), MaxDeliveryAttempts: attempts}
	}
}

// RetainAcked keeps acked messages, so that a seek to a time can bring them back.
func RetainAcked() SubscriptionOption {
	return func(s *pb.Subscription) { s.RetainAckedMessages = true }
}

// RetryPolicy delays the redelivery of a message whose lease was nacked or ran
// out. The wait doubles with each attempt, from least to most, up to 10 min.
// Google's emulator ignores it.
func RetryPolicy(least, most time.Duration) SubscriptionOption {
	return func(s *pb.Subscription) {
		s.RetryPolicy = &pb.RetryPolicy{MinimumBackoff: durationpb.New(least), MaximumBackoff: durationpb.New(most)}
	}
}

// Push posts each message to url, in place of waiting for a pull.
func Push(url string) SubscriptionOption {
	return func(s *pb.Subscription) { s.PushConfig = &pb.PushConfig{PushEndpoint: url} }
}
