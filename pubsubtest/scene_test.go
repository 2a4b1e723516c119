package pubsubtest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// scene is one case's topic and subscription on a shared server, reached through
// the generated gRPC clients.
type scene struct {
	*testing.T
	pb.PublisherClient
	pb.SubscriberClient
	ctx        context.Context
	server     *pubsubtest.Server
	conn       *grpc.ClientConn
	topic, sub string
}

var scenes atomic.Int64

func newScene(t *testing.T, server *pubsubtest.Server, options ...pubsubtest.SubscriptionOption) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	name := fmt.Sprint("scene-", scenes.Add(1))
	s := &scene{T: t, ctx: ctx, server: server, topic: server.Topic(name), sub: server.Subscription(name)}
	s.check(server.CreateSubscription(s.topic, s.sub, options...))
	s.connect(server.Addr())
	return s
}

func (s *scene) connect(address string) {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(broker.MaxFrameBytes)))
	s.check(err)
	s.Cleanup(func() { conn.Close() })
	s.conn, s.PublisherClient, s.SubscriberClient = conn, pb.NewPublisherClient(conn), pb.NewSubscriberClient(conn)
}

func (s *scene) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) wantCode(err error, want codes.Code) {
	s.Helper()
	if status.Code(err) != want {
		s.Fatalf("got %v, want %v", err, want)
	}
}

func (s *scene) await(condition func() bool) {
	s.Helper()
	s.check(broker.Await(s.ctx, condition))
}

func (s *scene) stats() pubsubtest.Stats { return s.server.Stats(s.sub) }

func (s *scene) tryPublish(messages ...*pb.PubsubMessage) error {
	_, err := s.Publish(s.ctx, &pb.PublishRequest{Topic: s.topic, Messages: messages})
	return err
}

func (s *scene) publish(key string, payloads ...string) {
	s.Helper()
	var messages []*pb.PubsubMessage
	for _, payload := range payloads {
		messages = append(messages, &pb.PubsubMessage{Data: []byte(payload), OrderingKey: key})
	}
	s.check(s.tryPublish(messages...))
}

// pullNow leases up to n of the messages that can be delivered now.
func (s *scene) pullNow(n int) []*pb.ReceivedMessage {
	s.Helper()
	//nolint:staticcheck // A test server's immediate answer is exact.
	response, err := s.Pull(s.ctx, &pb.PullRequest{Subscription: s.sub, MaxMessages: int32(n), ReturnImmediately: true})
	s.check(err)
	return response.ReceivedMessages
}

func (s *scene) pull(n int) (received []*pb.ReceivedMessage) {
	s.Helper()
	s.await(func() bool {
		received = append(received, s.pullNow(n-len(received))...)
		return len(received) >= n
	})
	return received
}

func (s *scene) ack(received ...*pb.ReceivedMessage) error {
	_, err := s.Acknowledge(s.ctx, &pb.AcknowledgeRequest{Subscription: s.sub, AckIds: ackIDs(received)})
	return err
}

func (s *scene) modify(seconds int32, received ...*pb.ReceivedMessage) error {
	_, err := s.ModifyAckDeadline(s.ctx, &pb.ModifyAckDeadlineRequest{Subscription: s.sub, AckIds: ackIDs(received), AckDeadlineSeconds: seconds})
	return err
}

func (s *scene) wantPayloads(received []*pb.ReceivedMessage, want ...string) {
	s.Helper()
	if got := payloads(received); !slices.Equal(got, want) {
		s.Fatalf("got %q, want %q", got, want)
	}
}

func ackIDs(received []*pb.ReceivedMessage) (ids []string) {
	for _, m := range received {
		ids = append(ids, m.AckId)
	}
	return ids
}

func payloads(received []*pb.ReceivedMessage) (texts []string) {
	for _, m := range received {
		texts = append(texts, string(m.Message.Data))
	}
	return texts
}

// stream is a StreamingPull. Responses is closed when it ends, after err is set.
type stream struct {
	pb.Subscriber_StreamingPullClient
	scene     *scene
	cancel    context.CancelFunc
	responses chan *pb.StreamingPullResponse
	err       error
}

func (s *scene) open(first *pb.StreamingPullRequest) *stream {
	s.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
	client, err := s.StreamingPull(ctx)
	st := &stream{Subscriber_StreamingPullClient: client, scene: s, cancel: cancel, responses: make(chan *pb.StreamingPullResponse, 1000)}
	s.check(err)
	first.Subscription = s.sub
	if first.StreamAckDeadlineSeconds == 0 {
		first.StreamAckDeadlineSeconds = 600
	}
	s.check(client.Send(first))
	go func() {
		defer close(st.responses)
		for {
			response, err := client.Recv()
			if st.err = err; err != nil {
				return
			}
			st.responses <- response
		}
	}()
	return st
}

// openLive returns a stream that has shown that the server knows it.
func (s *scene) openLive(first *pb.StreamingPullRequest) *stream {
	s.Helper()
	st := s.open(first)
	s.publish("", "hello")
	s.check(s.ack(st.receive(1)...))
	return st
}

func (st *stream) receive(n int) (received []*pb.ReceivedMessage) {
	st.scene.Helper()
	for len(received) < n {
		response, open := <-st.responses
		if !open {
			st.scene.Fatalf("the stream ended after %d of %d messages: %v", len(received), n, st.err)
		}
		received = append(received, response.ReceivedMessages...)
	}
	return received
}

// end waits for the stream to end. EOF is nil.
func (st *stream) end() error {
	for range st.responses {
	}
	if errors.Is(st.err, io.EOF) {
		return nil
	}
	return st.err
}
