package pubsubtest_test

import (
	"bytes"
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func messageArrivesWhole(s *scene) {
	sent := &pb.PubsubMessage{Data: []byte{0, 0xff, '\n'}, Attributes: map[string]string{"é": "ü", "empty": ""}, OrderingKey: "k"}
	before := time.Now().Truncate(time.Second)
	response, err := s.Publish(s.ctx, &pb.PublishRequest{Topic: s.topic, Messages: []*pb.PubsubMessage{sent}})
	s.check(err)
	got := s.pull(1)[0]
	if at := got.Message.PublishTime.AsTime(); at.Before(before) || at.After(time.Now()) {
		s.Errorf("publish time %v is not just after %v", at, before)
	}
	sent.MessageId, sent.PublishTime = response.MessageIds[0], got.Message.PublishTime
	if diff := cmp.Diff(&pb.ReceivedMessage{AckId: got.AckId, Message: sent}, got, protocmp.Transform()); diff != "" {
		s.Error(diff)
	}
}

func largeMessageArrives(s *scene) {
	data := bytes.Repeat([]byte("0123456789"), 900_000)
	_, err := s.Publish(s.ctx, &pb.PublishRequest{Topic: s.topic, Messages: []*pb.PubsubMessage{{Data: data}}}, grpc.UseCompressor(gzip.Name))
	s.check(err)
	if got := s.open(&pb.StreamingPullRequest{}).receive(1)[0].Message.Data; !bytes.Equal(got, data) {
		s.Errorf("got %d other bytes", len(got))
	}
}

func fanOut(s *scene) {
	s.publish("", "early")
	late := *s
	late.sub += "-late"
	s.check(s.server.CreateSubscription(s.topic, late.sub))
	s.publish("", "both")
	s.wantPayloads(s.pull(2), "early", "both")
	s.wantPayloads(late.pullNow(10), "both")
}

func badRequestsAreRefused(s *scene) {
	good := &pb.PubsubMessage{Data: []byte("good")}
	s.wantCode(s.tryPublish(), codes.InvalidArgument)
	s.wantCode(s.tryPublish(slices.Repeat([]*pb.PubsubMessage{good}, 1001)...), codes.InvalidArgument)
	s.wantCode(s.tryPublish(good, &pb.PubsubMessage{}), codes.InvalidArgument)
	s.wantCode(s.open(&pb.StreamingPullRequest{StreamAckDeadlineSeconds: 9}).end(), codes.InvalidArgument)
	s.wantCode(s.ack(), codes.InvalidArgument)
	s.wantCode(s.modify(10), codes.InvalidArgument)
	s.wantCode(s.ack(&pb.ReceivedMessage{AckId: "nonsense"}), codes.InvalidArgument)
	s.wantPayloads(s.pullNow(10))
}

func resourcesComeAndGo(s *scene) {
	_, err := s.CreateTopic(s.ctx, &pb.Topic{Name: s.topic})
	s.wantCode(err, codes.AlreadyExists)
	_, err = s.CreateSubscription(s.ctx, &pb.Subscription{Name: s.sub, Topic: s.topic})
	s.wantCode(err, codes.AlreadyExists)
	_, err = s.CreateSubscription(s.ctx, &pb.Subscription{Name: s.sub + "-2", Topic: s.topic + "-missing"})
	s.wantCode(err, codes.NotFound)
	_, err = s.CreateTopic(s.ctx, &pb.Topic{Name: s.server.Topic("ab")})
	s.wantCode(err, codes.InvalidArgument)

	topics, err := s.ListTopics(s.ctx, &pb.ListTopicsRequest{Project: "projects/" + pubsubtest.Project, PageSize: 1000})
	s.check(err)
	subscriptions, err := s.ListSubscriptions(s.ctx, &pb.ListSubscriptionsRequest{Project: "projects/" + pubsubtest.Project, PageSize: 1000})
	s.check(err)
	if !slices.ContainsFunc(topics.Topics, func(t *pb.Topic) bool { return t.Name == s.topic }) ||
		!slices.ContainsFunc(subscriptions.Subscriptions, func(sub *pb.Subscription) bool { return sub.Name == s.sub }) {
		s.Error("the topic or the subscription is not listed")
	}

	s.check(s.server.DeleteTopic(s.topic))
	s.wantCode(s.tryPublish(&pb.PubsubMessage{Data: []byte("x")}), codes.NotFound)
	_, err = s.GetTopic(s.ctx, &pb.GetTopicRequest{Topic: s.topic})
	s.wantCode(err, codes.NotFound)
	orphan, err := s.GetSubscription(s.ctx, &pb.GetSubscriptionRequest{Subscription: s.sub})
	s.check(err)
	if orphan.Topic != "_deleted-topic_" || orphan.AckDeadlineSeconds != 10 {
		s.Errorf("got %v", orphan)
	}
	s.check(s.server.DeleteSubscription(s.sub))
	s.wantCode(s.open(&pb.StreamingPullRequest{}).end(), codes.NotFound)
}

func seekToTime(s *scene) {
	s.publish("", "old")
	old := s.pull(1)
	between := old[0].Message.PublishTime.AsTime().Add(2 * time.Millisecond)
	s.await(func() bool { return time.Since(between) > 2*time.Millisecond })
	s.publish("", "new")
	s.check(s.ack(append(old, s.pull(1)...)...))

	seek := func(to time.Time) {
		_, err := s.Seek(s.ctx, &pb.SeekRequest{Subscription: s.sub, Target: &pb.SeekRequest_Time{Time: timestamppb.New(to)}})
		s.check(err)
	}
	seek(between)
	s.wantPayloads(s.pullNow(10), "new")
	seek(between.Add(-time.Minute))
	s.wantPayloads(s.pullNow(10), "old", "new")
	s.publish("", "skipped")
	seek(time.Now().Add(time.Second))
	s.wantPayloads(s.pullNow(10))
}

func seekToSnapshot(s *scene) {
	s.publish("", "acked before", "unacked")
	received := s.pull(2)
	s.check(s.ack(received[0]))
	name := "projects/" + pubsubtest.Project + "/snapshots/mark"
	_, err := s.CreateSnapshot(s.ctx, &pb.CreateSnapshotRequest{Name: name, Subscription: s.sub})
	s.check(err)
	s.publish("", "later")
	s.check(s.ack(received[1], s.pull(1)[0]))

	_, err = s.Seek(s.ctx, &pb.SeekRequest{Subscription: s.sub, Target: &pb.SeekRequest_Snapshot{Snapshot: name}})
	s.check(err)
	s.wantPayloads(s.pullNow(10), "unacked", "later")
	_, err = s.DeleteSnapshot(s.ctx, &pb.DeleteSnapshotRequest{Snapshot: name})
	s.check(err)
	_, err = s.GetSnapshot(s.ctx, &pb.GetSnapshotRequest{Snapshot: name})
	s.wantCode(err, codes.NotFound)
}

func statisticsFollowTraffic(s *scene) {
	s.publish("", "acked", "extended", "nacked")
	st := s.open(&pb.StreamingPullRequest{})
	received := st.receive(3)
	s.check(s.ack(received[0]))
	s.check(s.ack(received[0]))
	s.check(s.modify(60, received[1]))
	s.check(st.CloseSend())
	s.check(st.end())
	s.check(s.modify(0, received[2]))
	s.pull(1)
	s.publish("", "waiting")
	want := pubsubtest.Stats{Backlog: 3, Outstanding: 2, Delivered: 4, Redelivered: 1, Acked: 1, Nacked: 1, Extended: 1, StreamsOpened: 1}
	if diff := cmp.Diff(want, s.stats()); diff != "" {
		s.Error(diff)
	}
}
