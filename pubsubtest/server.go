// Package pubsubtest gives a test its own Pub/Sub: an in-memory broker that
// enforces the service's limits, leases, flow control and ordering, or Google's
// emulator. Either can be told to hang, refuse, delay and drop.
//
// A test calls [New]; any other program calls [Listen]. Wherever a method takes
// the name of a topic or subscription, a short name stands for one in [Project].
package pubsubtest

import (
	"context"
	"fmt"
	"strings"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/googleemulator"
)

// Project is the project of resources that are given by a short name.
const Project = "test-project"

// Server is a Pub/Sub service without TLS or credentials. Faults hit only its
// clients, never its own methods. It is safe for concurrent use.
type Server struct {
	front   *broker.Front
	address string
}

// Listen starts a server on a TCP address. "127.0.0.1:0" picks a free port.
func Listen(address string, options ...Option) (*Server, error) {
	var c config
	for _, apply := range options {
		apply(&c)
	}
	s := &Server{}
	if c.emulator {
		backend, err := googleemulator.Start()
		if err != nil {
			return nil, err
		}
		s.front = broker.NewFront(backend)
	} else {
		s.front = broker.New().Front
	}
	if err := s.start(address, c); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// start listens last, so that no client finds a resource missing.
func (s *Server) start(address string, c config) (err error) {
	for _, create := range c.resources {
		if err := create(s); err != nil {
			return err
		}
	}
	s.address, err = s.front.Listen(address)
	return err
}

// Close ends every call and connection, whatever faults are in force.
func (s *Server) Close() { s.front.Close() }

// Addr returns the server's HOST:PORT, as for PUBSUB_EMULATOR_HOST.
func (s *Server) Addr() string { return s.address }

// Connection points a source or a sink at the server.
func (s *Server) Connection() connector.Connection { return connector.Connection{Emulator: s.address} }

// Topic returns the full name of a topic.
func (*Server) Topic(name string) string { return fullName("topics", name) }

// Subscription returns the full name of a subscription.
func (*Server) Subscription(name string) string { return fullName("subscriptions", name) }

func fullName(collection, name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return "projects/" + Project + "/" + collection + "/" + name
}

// CreateTopic creates a topic, unless it exists.
func (s *Server) CreateTopic(name string) error {
	if err := s.front.CreateTopic(s.Topic(name)); err != nil && status.Code(err) != codes.AlreadyExists {
		return fmt.Errorf("create topic %q: %w", name, err)
	}
	return nil
}

// CreateSubscription creates a subscription, and its topic unless that exists.
func (s *Server) CreateSubscription(topic, name string, options ...SubscriptionOption) error {
	config := &pb.Subscription{Name: s.Subscription(name), Topic: s.Topic(topic)}
	for _, apply := range options {
		apply(config)
	}
	err := s.CreateTopic(topic)
	if err == nil && config.DeadLetterPolicy != nil {
		err = s.CreateTopic(config.DeadLetterPolicy.DeadLetterTopic)
	}
	if err != nil {
		return err
	}
	if err := s.front.CreateSubscription(config); err != nil {
		return fmt.Errorf("create subscription %q: %w", name, err)
	}
	return nil
}

// DeleteTopic deletes a topic. Its subscriptions keep their backlog.
func (s *Server) DeleteTopic(name string) error { return s.front.DeleteTopic(s.Topic(name)) }

// DeleteSubscription deletes a subscription. Its open streams end with NotFound.
func (s *Server) DeleteSubscription(name string) error {
	return s.front.DeleteSubscription(s.Subscription(name))
}

// Send publishes any number of messages, in order.
func (s *Server) Send(ctx context.Context, topic string, messages ...connector.Message) error {
	return s.front.Publish(ctx, s.Topic(topic), messages...)
}

// SendAt is Send with a publish time of your choice, past or future. The
// messages are delivered at once. It fails on Google's emulator.
func (s *Server) SendAt(topic string, publishTime time.Time, messages ...connector.Message) error {
	return s.front.PublishAt(s.Topic(topic), publishTime, messages...)
}

// Receive pulls and acks until it has n messages. If ctx ends first, it returns
// those that it has, and an error.
func (s *Server) Receive(ctx context.Context, subscription string, n int) ([]connector.Message, error) {
	return s.front.Receive(ctx, s.Subscription(subscription), n)
}

// Stats describes a subscription.
type Stats struct {
	Backlog     int // Messages not yet acked, outstanding ones included.
	Outstanding int // Messages under lease now.

	Delivered    int // Deliveries, repeated ones included.
	Redelivered  int // Deliveries of a message after its first.
	Acked        int // Acks that took effect.
	Nacked       int // Leases handed back.
	Extended     int // Lease extensions.
	Expired      int // Leases that ran out.
	DeadLettered int // Messages forwarded by the dead-letter policy.

	OpenStreams   int // StreamingPull calls open now.
	StreamsOpened int // StreamingPull calls so far.
}

// Stats describes a subscription, and is zero if there is none. For Google's
// emulator it is worked out from the traffic, which does not show leases that
// run out, dead letters or seeks.
func (s *Server) Stats(subscription string) Stats {
	return Stats(s.front.Stats(s.Subscription(subscription)))
}
