package broker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func backingOff(ordered bool) *pb.Subscription {
	policy := &pb.RetryPolicy{MinimumBackoff: durationpb.New(time.Second), MaximumBackoff: durationpb.New(5 * time.Second)}
	return &pb.Subscription{RetryPolicy: policy, EnableMessageOrdering: ordered}
}

func TestBackoffDoublesUpToItsMaximum(t *testing.T) {
	inBubble(t, backingOff(false), func(h *harness) {
		s := h.open(&pb.StreamingPullRequest{})
		h.publish("", "x")
		ackIDs := s.expect("x")
		for _, seconds := range []int{1, 2, 4, 5, 5} {
			h.check(h.modify(0, ackIDs...))
			time.Sleep(time.Duration(seconds)*time.Second - time.Millisecond)
			s.expect()
			time.Sleep(time.Millisecond)
			ackIDs = s.expect("x")
		}
	})
}

func TestBackoffHoldsUpItsKeyAlone(t *testing.T) {
	inBubble(t, backingOff(true), func(h *harness) {
		s := h.open(&pb.StreamingPullRequest{})
		h.publish("a", "a1", "a2")
		h.check(h.modify(0, s.expect("a1", "a2")[0]))
		h.publish("a", "a3")
		h.publish("b", "b1")
		s.expect("b1")
		time.Sleep(time.Second)
		s.expect("a1", "a2", "a3")
	})
}

func TestSeekEndsABackoff(t *testing.T) {
	inBubble(t, backingOff(false), func(h *harness) {
		s := h.open(&pb.StreamingPullRequest{})
		h.publish("", "x")
		h.check(h.modify(0, s.expect("x")...))
		_, err := h.client.Seek(h.Context(), &pb.SeekRequest{Subscription: sub, Target: &pb.SeekRequest_Time{Time: timestamppb.New(time.Now().Add(-time.Hour))}})
		h.check(err)
		s.expect("x")
		time.Sleep(2 * time.Second)
		s.expect()
	})
}

func TestPushKeepsOrderAndDeadLetters(t *testing.T) {
	var mu sync.Mutex
	var got []string
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var push struct {
			Message         struct{ Data []byte }
			DeliveryAttempt int
		}
		if err := json.NewDecoder(r.Body).Decode(&push); err != nil || string(push.Message.Data) == "bad" {
			w.WriteHeader(http.StatusBadRequest)
		}
		mu.Lock()
		defer mu.Unlock()
		got = append(got, fmt.Sprintf("%s %d", push.Message.Data, push.DeliveryAttempt))
	}))
	t.Cleanup(endpoint.Close)
	h := newHarness(t, &pb.Subscription{})
	const pushed = sub + "-pushed"
	h.check(h.CreateTopic(topic + "-dead"))
	h.check(h.CreateSubscription(&pb.Subscription{
		Name: pushed, Topic: topic, EnableMessageOrdering: true, PushConfig: &pb.PushConfig{PushEndpoint: endpoint.URL},
		DeadLetterPolicy: &pb.DeadLetterPolicy{DeadLetterTopic: topic + "-dead"}, RetryPolicy: &pb.RetryPolicy{MinimumBackoff: durationpb.New(time.Millisecond)},
	}))
	h.publish("k", "first", "bad", "last")
	h.check(broker.Await(t.Context(), func() bool { return h.Stats(pushed).Backlog == 0 }))
	mu.Lock()
	defer mu.Unlock()
	if want := []string{"first 1", "bad 1", "bad 2", "bad 3", "bad 4", "bad 5", "last 1"}; !slices.Equal(got, want) || h.Stats(pushed).DeadLettered != 1 {
		t.Errorf("got %q and %+v, want %q", got, h.Stats(pushed), want)
	}
}
