package pubsubtest_test

import (
	"context"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// faultCases run in TestConformance, since every fault must work on both servers.
var faultCases = []struct {
	name string
	run  func(*scene)
}{
	{"Refuse", refuse},
	{"Refuse holding", refuseHolding},
	{"Hang", hang},
	{"Delay", delay},
	{"DropReply", dropReply},
	{"LeastRoles", leastRoles},
	{"EndStreams", endStreams},
	{"ResetConnections", resetConnections},
	{"ExpireLeases", expireLeases},
	{"Silence", silence},
}

func text(payload string) *pb.PubsubMessage { return &pb.PubsubMessage{Data: []byte(payload)} }

func refuse(s *scene) {
	calls := s.server.Calls(pubsubtest.Publish)
	defer s.server.Refuse(pubsubtest.Publish, codes.Internal, pubsubtest.On("another")).Heal()
	defer s.server.Refuse(pubsubtest.Acknowledge, codes.Internal).Heal()
	fault := s.server.Refuse(pubsubtest.Publish, codes.Aborted, pubsubtest.On(s.topic), pubsubtest.Times(2))
	s.check(s.server.Send(s.ctx, s.topic, pubsubtest.Text("direct")...))
	s.wantCode(s.tryPublish(text("1")), codes.Aborted)
	s.wantCode(s.tryPublish(text("2")), codes.Aborted)
	s.publish("", "3")
	s.wantPayloads(s.pullNow(10), "direct", "3")
	if calls = s.server.Calls(pubsubtest.Publish) - calls; fault.Hits() != 2 || calls != 3 {
		s.Errorf("%d hits in %d calls, want 2 in 3", fault.Hits(), calls)
	}
}

func refuseHolding(s *scene) {
	isPoison := func(m connector.Message) bool { return string(m.Data) == "poison" }
	fault := s.server.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isPoison))
	s.wantCode(s.tryPublish(text("beside"), text("poison")), codes.InvalidArgument)
	s.publish("", "alone")
	fault.Heal()
	s.publish("", "poison")
	s.wantPayloads(s.pullNow(10), "alone", "poison")
}

func hang(s *scene) {
	fault := s.server.Hang(pubsubtest.Publish)
	done := make(chan error)
	go func() { done <- s.tryPublish(text("held")) }()
	s.await(func() bool { return fault.Hits() == 1 })
	s.wantPayloads(s.pullNow(10))
	fault.Heal()
	s.check(<-done)
	s.wantPayloads(s.pullNow(10), "held")
}

func delay(s *scene) {
	defer s.server.Delay(pubsubtest.Publish, 100*time.Millisecond).Heal()
	start := time.Now()
	s.publish("", "late")
	if took := time.Since(start); took < 100*time.Millisecond {
		s.Errorf("took only %v", took)
	}
}

func dropReply(s *scene) {
	s.server.DropReply(pubsubtest.Publish, pubsubtest.Times(1))
	s.wantCode(s.tryPublish(text("done")), codes.Unavailable)
	s.wantPayloads(s.pullNow(10), "done")
}

func leastRoles(s *scene) {
	defer s.server.LeastRoles().Heal()
	_, err := s.GetTopic(s.ctx, &pb.GetTopicRequest{Topic: s.topic})
	s.wantCode(err, codes.PermissionDenied)
	_, err = s.GetSubscription(s.ctx, &pb.GetSubscriptionRequest{Subscription: s.sub})
	s.wantCode(err, codes.PermissionDenied)
	s.openLive(&pb.StreamingPullRequest{})
}

func endStreams(s *scene) {
	for _, code := range []codes.Code{codes.Unavailable, codes.OK} {
		st := s.openLive(&pb.StreamingPullRequest{})
		s.server.EndStreams(code)
		s.wantCode(st.end(), code)
	}
	s.publish("", "after")
	s.wantPayloads(s.pullNow(10), "after")
}

func resetConnections(s *scene) {
	st := s.openLive(&pb.StreamingPullRequest{})
	s.server.ResetConnections()
	s.wantCode(st.end(), codes.Unavailable)
	s.await(func() bool { return s.stats().OpenStreams == 0 && s.tryPublish(text("after")) == nil })
	s.wantPayloads(s.pullNow(10), "after")
}

func expireLeases(s *scene) {
	s.publish("", "acked", "held")
	received := s.pull(2)
	s.check(s.ack(received[0]))
	s.server.ExpireLeases()
	s.wantPayloads(s.pullNow(10), "held")
	if got := s.stats(); got.Expired != 1 || got.Nacked != 0 {
		s.Errorf("got %+v", got)
	}
}

func silence(s *scene) {
	st := s.openLive(&pb.StreamingPullRequest{})
	fault := s.server.Silence()
	defer fault.Heal()
	s.check(s.server.Send(s.ctx, s.topic, pubsubtest.Text("held back")...))
	for range 2 { // On the old connection, then on a new one.
		ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
		_, err := s.GetTopic(ctx, &pb.GetTopicRequest{Topic: s.topic})
		cancel()
		s.wantCode(err, codes.DeadlineExceeded)
		s.connect(s.server.Addr())
	}
	if len(st.responses) > 0 {
		s.Fatal("a response got through")
	}
	fault.Heal()
	s.wantPayloads(st.receive(1), "held back")
	s.publish("", "after")
}
