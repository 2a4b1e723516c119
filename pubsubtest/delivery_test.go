package pubsubtest_test

import (
	"context"
	"fmt"
	"sync"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func nackRedelivers(s *scene) {
	s.publish("", "kept", "nacked")
	first := s.pull(2)
	s.check(s.modify(0, first[1]))
	again := s.pull(1)
	s.wantPayloads(again, "nacked")
	if again[0].AckId == first[1].AckId || again[0].Message.MessageId != first[1].Message.MessageId {
		s.Errorf("got %v after %v", again[0], first[1])
	}
}

func lateAckIsIgnored(s *scene) {
	s.publish("", "x")
	received := s.pull(1)
	s.check(s.modify(0, received...))
	s.check(s.ack(received...))
	if got := s.stats(); got.Backlog != 1 || got.Acked != 0 {
		s.Errorf("got %+v", got)
	}
	s.wantPayloads(s.pull(1), "x")
}

func lateAckIsNamed(s *scene) {
	s.publish("", "late", "in time")
	received := s.pull(2)
	s.check(s.modify(0, received[0]))
	err := s.ack(received...)
	s.wantCode(err, codes.InvalidArgument)
	want := []any{&errdetails.ErrorInfo{
		Reason: "EXACTLY_ONCE_ACKID_FAILURE", Domain: "pubsub.googleapis.com",
		Metadata: map[string]string{received[0].AckId: "PERMANENT_FAILURE_INVALID_ACK_ID"},
	}}
	if diff := cmp.Diff(want, status.Convert(err).Details(), protocmp.Transform()); diff != "" {
		s.Error(diff)
	}
	s.await(func() bool { return s.stats().Backlog == 1 })
}

func leaseRunsOut(s *scene) {
	s.publish("", "acked", "extended", "forgotten")
	received := s.pull(3)
	s.check(s.ack(received[0]))
	s.check(s.modify(600, received[1]))
	s.check(s.modify(1, received[0], received[2]))
	s.wantPayloads(s.pull(1), "forgotten")
	s.wantPayloads(s.pullNow(10))
}

func acksRideOnStream(s *scene) {
	s.publish("", "acked", "nacked")
	st := s.open(&pb.StreamingPullRequest{})
	ids := ackIDs(st.receive(2))
	s.check(st.Send(&pb.StreamingPullRequest{AckIds: ids[:1], ModifyDeadlineAckIds: ids[1:], ModifyDeadlineSeconds: []int32{0}}))
	s.wantPayloads(st.receive(1), "nacked")
	s.await(func() bool { return s.stats().Backlog == 1 })
}

func halfCloseKeepsLeases(s *scene) {
	s.publish("", "held")
	st := s.open(&pb.StreamingPullRequest{})
	held := st.receive(1)
	s.check(st.CloseSend())
	s.check(st.end())
	s.wantPayloads(s.pullNow(10))

	s.connect(s.server.Addr())
	s.check(s.modify(0, held...))
	s.wantPayloads(s.pull(1), "held")
}

func deadStreamsTakeNothing(s *scene) {
	for range 2 {
		s.openLive(&pb.StreamingPullRequest{}).cancel()
		s.await(func() bool { return s.stats().OpenStreams == 0 })

		s.openLive(&pb.StreamingPullRequest{})
		s.conn.Close()
		s.await(func() bool { return s.stats().OpenStreams == 0 })
		s.connect(s.server.Addr())
	}
	st := s.open(&pb.StreamingPullRequest{})
	for i := range 40 {
		s.publish("", fmt.Sprint(i))
	}
	st.receive(40)
}

// startPull returns once the server has a Pull that finds no message, and wait gives its result.
func (s *scene) startPull(ctx context.Context) (wait func() ([]*pb.ReceivedMessage, error)) {
	s.Helper()
	arrivals := broker.FrontAt(s.server.Addr()).Inject(broker.Rule{Method: broker.Pull, Resource: s.sub}) // It only counts.
	defer arrivals.Heal()
	var (
		pulling  sync.WaitGroup
		response *pb.PullResponse
		err      error
	)
	pulling.Go(func() { response, err = s.Pull(ctx, &pb.PullRequest{Subscription: s.sub, MaxMessages: 10}) })
	s.await(func() bool { return arrivals.Hits() > 0 })
	s.wantPayloads(s.pullNow(10)) // A round trip, behind that Pull.
	return func() ([]*pb.ReceivedMessage, error) {
		pulling.Wait()
		return response.GetReceivedMessages(), err
	}
}

func cancelledPullTakesNothing(s *scene) {
	ctx, cancel := context.WithCancel(s.ctx)
	wait := s.startPull(ctx)
	cancel()
	_, err := wait()
	s.wantCode(err, codes.Canceled)
	s.wantPayloads(s.pullNow(10)) // A round trip, behind the cancellation.
	// Enough calls to span several of the emulator's looks at a waiting Pull.
	const messages = 200
	for i := range messages {
		s.publish("", fmt.Sprint(i))
	}
	s.pull(messages)
}

func pullWaitsForMessage(s *scene) {
	wait := s.startPull(s.ctx)
	s.publish("", "late")
	received, err := wait()
	s.check(err)
	s.wantPayloads(received, "late")
}

func deletionEndsStreams(s *scene) {
	st := s.openLive(&pb.StreamingPullRequest{})
	s.check(s.server.DeleteSubscription(s.sub))
	s.wantCode(st.end(), codes.NotFound)
}

func keyWaitsForAcks(s *scene) {
	s.publish("a", "a1")
	first := s.pull(1)
	s.publish("a", "a2")
	s.publish("b", "b1")
	s.wantPayloads(s.pull(1), "b1")
	s.wantPayloads(s.pullNow(10))
	s.check(s.ack(first...))
	s.wantPayloads(s.pull(1), "a2")
}

func earlyAckHolds(s *scene) {
	s.publish("k", "1", "2")
	received := s.pull(2)
	s.publish("k", "3")
	s.check(s.ack(received[1]))
	s.wantPayloads(s.pullNow(10))
	s.check(s.ack(received[0]))
	s.wantPayloads(s.pull(1), "3")
}

func responsesDescribeSubscription(s *scene) {
	s.publish("k", "x")
	properties := (<-s.open(&pb.StreamingPullRequest{}).responses).GetSubscriptionProperties()
	if !properties.GetMessageOrderingEnabled() || !properties.GetExactlyOnceDeliveryEnabled() {
		s.Errorf("got %v", properties)
	}
}

func messageIsDeadLettered(s *scene) {
	dead := *s
	dead.sub += "-dead"
	s.check(s.server.CreateSubscription("dead", dead.sub))
	s.publish("", "poison")
	for attempt := int32(1); attempt <= 5; attempt++ {
		m := s.pull(1)[0]
		if m.DeliveryAttempt != attempt {
			s.Fatalf("delivery %d says %d", attempt, m.DeliveryAttempt)
		}
		s.check(s.modify(0, m))
	}
	s.wantPayloads(s.pullNow(10))
	forwarded := dead.pull(1)
	s.wantPayloads(forwarded, "poison")
	if got := forwarded[0].Message.Attributes; got["CloudPubSubDeadLetterSourceDeliveryCount"] != "5" {
		s.Errorf("got attributes %v", got)
	}
}
