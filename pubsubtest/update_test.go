package pubsubtest_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (s *scene) update(changed *pb.Subscription, paths ...string) (*pb.Subscription, error) {
	changed.Name = s.sub
	return s.UpdateSubscription(s.ctx, &pb.UpdateSubscriptionRequest{Subscription: changed, UpdateMask: mask(paths...)})
}

func updatesFollowTheMask(s *scene) {
	got, err := s.update(&pb.Subscription{AckDeadlineSeconds: 30, RetryPolicy: &pb.RetryPolicy{}, RetainAckedMessages: true}, "ack_deadline_seconds", "retry_policy")
	s.check(err)
	if got.AckDeadlineSeconds != 30 || got.RetainAckedMessages || got.RetryPolicy.GetMinimumBackoff().AsDuration() != 10*time.Second ||
		got.RetryPolicy.GetMaximumBackoff().AsDuration() != 10*time.Minute {
		s.Errorf("got %v", got)
	}
	for _, paths := range [][]string{nil, {"nonsense"}, {"topic"}, {"filter"}, {"enable_message_ordering"}, {"ack_deadline_seconds"}} {
		_, err := s.update(&pb.Subscription{AckDeadlineSeconds: 601}, paths...)
		s.wantCode(err, codes.InvalidArgument)
	}
	_, err = s.update(&pb.Subscription{EnableExactlyOnceDelivery: true}, "enable_exactly_once_delivery")
	s.check(err)
	st := s.open(&pb.StreamingPullRequest{})
	s.publish("", "x")
	if response := <-st.responses; !response.GetSubscriptionProperties().GetExactlyOnceDeliveryEnabled() {
		s.Errorf("got %v", response)
	}
}

func listsComeInPages(s *scene) {
	want := []string{s.sub, s.sub + "-2", s.sub + "-3"}
	s.check(s.server.CreateSubscription(s.topic, want[2]))
	s.check(s.server.CreateSubscription(s.topic, want[1]))
	first, err := s.ListTopicSubscriptions(s.ctx, &pb.ListTopicSubscriptionsRequest{Topic: s.topic, PageSize: 2})
	s.check(err)
	last, err := s.ListTopicSubscriptions(s.ctx, &pb.ListTopicSubscriptionsRequest{Topic: s.topic, PageSize: 2, PageToken: first.NextPageToken})
	s.check(err)
	if !slices.Equal(first.Subscriptions, want[:2]) || !slices.Equal(last.Subscriptions, want[2:]) || last.NextPageToken != "" {
		s.Errorf("got %v and %v", first, last)
	}

	snapshot := s.createSnapshot()
	ofTopic, err := s.ListTopicSnapshots(s.ctx, &pb.ListTopicSnapshotsRequest{Topic: s.topic})
	s.check(err)
	all, err := s.ListSnapshots(s.ctx, &pb.ListSnapshotsRequest{Project: project})
	s.check(err)
	if !slices.Equal(ofTopic.Snapshots, []string{snapshot}) || !slices.ContainsFunc(all.Snapshots, func(s *pb.Snapshot) bool { return s.Name == snapshot }) {
		s.Errorf("got %v and %v", ofTopic, all)
	}
}

func (s *scene) createSnapshot() string {
	name := strings.Replace(s.sub, "/subscriptions/", "/snapshots/", 1)
	_, err := s.CreateSnapshot(s.ctx, &pb.CreateSnapshotRequest{Name: name, Subscription: s.sub})
	s.check(err)
	return name
}

type pushed struct {
	header http.Header
	body   []byte
}

// pushTo turns the scene's subscription into one that pushes to an endpoint,
// which fails its first requests. Next waits for a request that succeeded.
func (s *scene) pushTo(config *pb.PushConfig, failures int64) (next func() pushed) {
	requests, count := make(chan pushed, 100), new(atomic.Int64)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || count.Add(1) <= failures {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		requests <- pushed{r.Header, body}
	}))
	s.Cleanup(endpoint.Close)
	s.Cleanup(func() { _ = s.server.DeleteSubscription(s.sub) }) // Nothing may push to a port that is free again.
	config.PushEndpoint = endpoint.URL
	_, err := s.ModifyPushConfig(s.ctx, &pb.ModifyPushConfigRequest{Subscription: s.sub, PushConfig: config})
	s.check(err)
	return func() pushed {
		s.await(func() bool { return len(requests) > 0 })
		return <-requests
	}
}

func pushIsRetried(s *scene) {
	next := s.pushTo(&pb.PushConfig{}, 1)
	s.check(s.tryPublish(&pb.PubsubMessage{Data: []byte{0xff}, Attributes: map[string]string{"k": "v"}}))
	var got struct {
		Subscription string
		Message      struct {
			Data        []byte
			Attributes  map[string]string
			MessageID   string
			PublishTime time.Time
		}
	}
	request := next()
	s.check(json.Unmarshal(request.body, &got))
	if m := got.Message; got.Subscription != s.sub || string(m.Data) != "\xff" || m.Attributes["k"] != "v" || m.MessageID == "" || m.PublishTime.IsZero() {
		s.Errorf("got %s", request.body)
	}
	s.wantCode(s.server.CreateSubscription(s.topic, s.sub+"-2", pubsubtest.Push("nonsense")), codes.InvalidArgument)
}

func pushCanBeUnwrapped(s *scene) {
	next := s.pushTo(&pb.PushConfig{Wrapper: &pb.PushConfig_NoWrapper_{NoWrapper: &pb.PushConfig_NoWrapper{WriteMetadata: true}}}, 0)
	s.check(s.tryPublish(&pb.PubsubMessage{Data: []byte("tea"), Attributes: map[string]string{"k": "v"}}))
	if got := next(); string(got.body) != "tea" || got.header.Get("k") != "v" || got.header.Get("x-goog-pubsub-subscription-name") != s.sub {
		s.Errorf("got %q with %v", got.body, got.header)
	}
}

func pullFromPush(s *scene) string {
	s.pushTo(&pb.PushConfig{}, 0)
	//nolint:staticcheck // A test server's immediate answer is exact.
	_, err := s.Pull(s.ctx, &pb.PullRequest{Subscription: s.sub, MaxMessages: 1, ReturnImmediately: true})
	return choose(err == nil, "accepted", "refused")
}

func retryBackoff(s *scene) string {
	s.publish("", "x")
	s.check(s.modify(0, s.pull(1)...))
	return choose(len(s.pullNow(1)) > 0, "ignored", "backs off")
}

func updateLabels(s *scene) string {
	_, err := s.update(&pb.Subscription{Labels: map[string]string{"a": "b"}}, "labels")
	return verdict(err)
}

func updateSnapshot(s *scene) string {
	changed := &pb.Snapshot{Name: s.createSnapshot(), Labels: map[string]string{"a": "b"}}
	got, err := s.UpdateSnapshot(s.ctx, &pb.UpdateSnapshotRequest{Snapshot: changed, UpdateMask: mask("labels")})
	if err == nil && got.Labels["a"] != "b" {
		s.Errorf("got %v", got)
	}
	return verdict(err)
}

func detach(s *scene) string {
	st := s.openLive(&pb.StreamingPullRequest{})
	_, err := s.DetachSubscription(s.ctx, &pb.DetachSubscriptionRequest{Subscription: s.sub})
	if err == nil {
		s.wantCode(st.end(), codes.FailedPrecondition)
	}
	return verdict(err)
}
