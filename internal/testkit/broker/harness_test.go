package broker_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// What the broker shares with Google's emulator is tested in package pubsubtest.
// These tests cover the rest, in fake time.

const (
	topic = "projects/p/topics/events"
	sub   = "projects/p/subscriptions/events-in"
)

type harness struct {
	testing.TB
	*broker.Broker
	conn   *grpc.ClientConn
	client pb.SubscriberClient
}

func newHarness(t testing.TB, config *pb.Subscription) *harness {
	h := &harness{TB: t, Broker: broker.New()}
	t.Cleanup(h.Close)
	config.Name, config.Topic = sub, topic
	h.check(h.CreateTopic(topic))
	h.check(h.CreateSubscription(config))
	conn, err := grpc.NewClient("passthrough:///broker", h.DialOption(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	h.check(err)
	t.Cleanup(func() { conn.Close() })
	h.conn, h.client = conn, pb.NewSubscriberClient(conn)
	return h
}

func inBubble(t *testing.T, config *pb.Subscription, run func(*harness)) {
	synctest.Test(t, func(t *testing.T) { run(newHarness(t, config)) })
}

func (h *harness) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *harness) wantCode(err error, want codes.Code) {
	h.Helper()
	if status.Code(err) != want {
		h.Fatalf("got %v, want %v", err, want)
	}
}

func (h *harness) publish(key string, payloads ...string) {
	h.Helper()
	var messages []connector.Message
	for _, payload := range payloads {
		messages = append(messages, connector.Message{Data: []byte(payload), OrderingKey: key})
	}
	h.check(h.Publish(h.Context(), topic, messages...))
}

func (h *harness) ack(ackIDs ...string) error {
	_, err := h.client.Acknowledge(h.Context(), &pb.AcknowledgeRequest{Subscription: sub, AckIds: ackIDs})
	return err
}

func (h *harness) modify(seconds int32, ackIDs ...string) error {
	_, err := h.client.ModifyAckDeadline(h.Context(), &pb.ModifyAckDeadlineRequest{Subscription: sub, AckIds: ackIDs, AckDeadlineSeconds: seconds})
	return err
}

type stream struct {
	pb.Subscriber_StreamingPullClient
	h         *harness
	cancel    context.CancelFunc
	responses chan *pb.StreamingPullResponse
	ended     chan error
}

// open opens a stream with leases of 20 s.
func (h *harness) open(first *pb.StreamingPullRequest) *stream {
	h.Helper()
	ctx, cancel := context.WithCancel(h.Context())
	client, err := h.client.StreamingPull(ctx)
	s := &stream{client, h, cancel, make(chan *pb.StreamingPullResponse, 100), make(chan error, 1)}
	h.check(err)
	first.Subscription, first.StreamAckDeadlineSeconds = sub, 20
	h.check(client.Send(first))
	go func() {
		for {
			response, err := client.Recv()
			if err != nil {
				s.ended <- err
				return
			}
			s.responses <- response
		}
	}()
	synctest.Wait()
	return s
}

// arrived returns the responses so far, once all is still.
func (s *stream) arrived() (responses []*pb.StreamingPullResponse) {
	synctest.Wait()
	for len(s.responses) > 0 {
		responses = append(responses, <-s.responses)
	}
	return responses
}

// expect checks that exactly these payloads have arrived, and returns their ack IDs.
func (s *stream) expect(want ...string) (ackIDs []string) {
	s.h.Helper()
	var got []string
	for _, response := range s.arrived() {
		for _, m := range response.ReceivedMessages {
			got, ackIDs = append(got, string(m.Message.Data)), append(ackIDs, m.AckId)
		}
	}
	if !slices.Equal(got, want) {
		s.h.Fatalf("got %q, want %q", got, want)
	}
	return ackIDs
}
