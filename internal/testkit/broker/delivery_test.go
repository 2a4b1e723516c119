package broker_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func TestLeasesEndOnTime(t *testing.T) {
	inBubble(t, &pb.Subscription{}, func(h *harness) {
		h.publish("", "plain", "extended", "shortened")
		s := h.open(&pb.StreamingPullRequest{})
		first := s.expect("plain", "extended", "shortened")
		h.check(h.modify(30, first[1]))
		h.check(h.modify(5, first[2]))
		for _, step := range []struct {
			after   time.Duration
			payload string
		}{{5 * time.Second, "shortened"}, {15 * time.Second, "plain"}, {10 * time.Second, "extended"}} {
			time.Sleep(step.after - time.Nanosecond)
			s.expect()
			time.Sleep(time.Nanosecond)
			again := s.expect(step.payload)
			if len(again[0]) != 176 || slices.Contains(first, again[0]) {
				h.Errorf("ack ID %q is not a new one of 176 bytes", again[0])
			}
			h.check(h.ack(again...))
		}
		want := broker.Stats{Delivered: 6, Redelivered: 3, Acked: 3, Extended: 2, Expired: 3, OpenStreams: 1, StreamsOpened: 1}
		if diff := cmp.Diff(want, h.Stats(sub)); diff != "" {
			h.Error(diff)
		}
	})
}

func TestStreamCanChangeOnlyItsDeadline(t *testing.T) {
	inBubble(t, &pb.Subscription{}, func(h *harness) {
		s := h.open(&pb.StreamingPullRequest{})
		h.check(s.Send(&pb.StreamingPullRequest{StreamAckDeadlineSeconds: 60}))
		s.expect()
		h.publish("", "x")
		s.expect("x")
		time.Sleep(59 * time.Second)
		s.expect()
		time.Sleep(time.Second)
		s.expect("x")
		h.check(s.Send(&pb.StreamingPullRequest{MaxOutstandingMessages: 1}))
		h.wantCode(<-s.ended, codes.InvalidArgument)
	})
}

func TestFlowControl(t *testing.T) {
	for name, limits := range map[string]*pb.StreamingPullRequest{
		"messages": {MaxOutstandingMessages: 2},
		"bytes":    {MaxOutstandingBytes: 4}, // A message takes 3.
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, &pb.Subscription{}, func(h *harness) {
				h.publish("", strings.Split("abcdefg", "")...)
				s := h.open(proto.CloneOf(limits))
				held := s.expect("a", "b")
				h.check(h.ack(held[0]))
				s.expect("c")

				s.cancel()
				s = h.open(proto.CloneOf(limits))
				s.expect("d", "e")
				h.check(h.ack(held[1])) // It makes room on the old stream only.
				s.expect()

				fault := h.IgnoreFlowControl()
				s.expect("f", "g")
				fault.Heal()
				h.publish("", "h")
				s.expect()
			})
		})
	}
}

func TestResponsesAreBounded(t *testing.T) {
	for size, want := range map[int][]int{1: {1000, 1000, 500}, 400_000: {3, 3, 1}} {
		inBubble(t, &pb.Subscription{}, func(h *harness) {
			h.check(h.Preload(topic, want[0]+want[1]+want[2], connector.Message{Data: make([]byte, size)}))
			var got []int
			for _, response := range h.open(&pb.StreamingPullRequest{}).arrived() {
				got = append(got, len(response.ReceivedMessages))
			}
			if !slices.Equal(got, want) {
				h.Errorf("messages of %d bytes came in responses of %v, want %v", size, got, want)
			}
		})
	}
}

func TestPings(t *testing.T) {
	inBubble(t, &pb.Subscription{EnableMessageOrdering: true}, func(h *harness) {
		answered := func(s *stream) bool {
			h.check(s.Send(&pb.StreamingPullRequest{}))
			responses := s.arrived()
			return len(responses) == 1 && proto.Size(responses[0]) == 0
		}
		s := h.open(&pb.StreamingPullRequest{ProtocolVersion: 1})
		fault := h.IgnorePings()
		ignored := !answered(s)
		fault.Heal()
		if healed, old := answered(s), answered(h.open(&pb.StreamingPullRequest{})); !ignored || !healed || old {
			h.Errorf("ignored under the fault: %v; answered after it: %v; answered at version 0: %v", ignored, healed, old)
		}
	})
}

func TestOrderedRedelivery(t *testing.T) {
	inBubble(t, &pb.Subscription{EnableMessageOrdering: true}, func(h *harness) {
		h.publish("k", "1", "2", "3", "4")
		s := h.open(&pb.StreamingPullRequest{})
		ids := s.expect("1", "2", "3", "4")
		h.publish("k", "5")
		h.check(h.ack(ids[2]))
		h.check(h.modify(0, ids[1]))
		s.expect() // The first is still out.
		h.check(h.ack(ids[0]))
		ids = s.expect("2", "3", "4", "5")

		h.check(h.modify(600, ids[0], ids[2], ids[3]))
		h.check(h.ack(ids[0]))
		time.Sleep(20 * time.Second)
		h.check(h.ack(s.expect("3", "4", "5")...))
		if got := h.Stats(sub); got.Backlog != 0 || got.Outstanding != 0 || got.Expired != 1 {
			h.Errorf("got %+v", got)
		}
	})
}

func failuresIn(err error) map[string]string {
	for _, detail := range status.Convert(err).Details() {
		return detail.(*errdetails.ErrorInfo).Metadata
	}
	return nil
}

func TestExactlyOnce(t *testing.T) {
	inBubble(t, &pb.Subscription{EnableExactlyOnceDelivery: true, EnableMessageOrdering: true}, func(h *harness) {
		wantFailure := func(err error, ackID, failure string) {
			h.Helper()
			if diff := cmp.Diff(map[string]string{ackID: failure}, failuresIn(err)); diff != "" {
				h.Fatal(diff)
			}
		}
		h.publish("k", "1", "2", "3")
		s := h.open(&pb.StreamingPullRequest{})
		ids := s.expect("1", "2", "3")
		wantFailure(h.ack(ids[1]), ids[1], "TRANSIENT_FAILURE_UNORDERED_ACK_ID")

		h.FailAckIDs(broker.Acknowledge, "events-in", broker.TransientAckFailure, 1)
		h.check(h.modify(20, ids...))
		wantFailure(h.ack(ids[0]), ids[0], "TRANSIENT_FAILURE_ACK_ID")
		h.check(h.ack(ids[:2]...))

		time.Sleep(20 * time.Second)
		again := s.expect("3")
		wantFailure(h.modify(60, ids[2]), ids[2], "PERMANENT_FAILURE_INVALID_ACK_ID")
		h.check(s.Send(&pb.StreamingPullRequest{AckIds: []string{ids[2], again[0]}}))
		got := s.arrived()[0].AcknowledgeConfirmation
		if !slices.Equal(got.AckIds, again) || !slices.Equal(got.InvalidAckIds, ids[2:]) {
			h.Errorf("got %v", got)
		}
	})
}

func TestExactlyOnceReportsAFullRequest(t *testing.T) {
	inBubble(t, &pb.Subscription{EnableExactlyOnceDelivery: true}, func(h *harness) {
		payloads := slices.Repeat([]string{"x"}, 1000)
		h.publish("", payloads...)
		ids := h.open(&pb.StreamingPullRequest{}).expect(payloads...)
		h.ExpireLeases(sub)
		if err := h.ack(ids...); len(failuresIn(err)) != 1000 {
			h.Errorf("got %d failures in %v", len(failuresIn(err)), err)
		}
	})
}

func TestPullWaits(t *testing.T) {
	inBubble(t, &pb.Subscription{}, func(h *harness) {
		pull := func() (int, time.Duration, error) {
			start := time.Now()
			response, err := h.client.Pull(h.Context(), &pb.PullRequest{Subscription: sub, MaxMessages: 2})
			return len(response.GetReceivedMessages()), time.Since(start), err
		}
		if n, took, err := pull(); n != 0 || took != 10*time.Second || err != nil {
			h.Errorf("with nothing: %d messages after %v, %v", n, took, err)
		}
		time.AfterFunc(time.Second, func() { h.publish("", "a", "b", "c") })
		if n, took, err := pull(); n != 2 || took != time.Second || err != nil {
			h.Errorf("with a publish: %d messages after %v, %v", n, took, err)
		}
	})
}

func TestObserversAndPreload(t *testing.T) {
	inBubble(t, &pb.Subscription{}, func(h *harness) {
		seen := make(chan string, 10)
		observe := func(resource string, messages []connector.Message) {
			for _, m := range messages {
				seen <- resource + " " + m.ID + " " + string(m.Data)
			}
		}
		h.OnPublish(observe)
		h.OnDeliver(observe)
		h.check(h.Preload(topic, 3, connector.Message{Data: []byte("a")}, connector.Message{Data: []byte("b")}))
		h.publish("", "c")
		h.open(&pb.StreamingPullRequest{}).expect("a", "b", "a", "c")
		close(seen)
		var got []string
		for line := range seen {
			got = append(got, line)
		}
		if diff := cmp.Diff([]string{topic + " 4 c", sub + " 1 a", sub + " 2 b", sub + " 3 a", sub + " 4 c"}, got); diff != "" {
			h.Error(diff)
		}
		if got := h.TopicStats(topic); got != (broker.TopicStats{Published: 4, PublishRequests: 1}) {
			h.Errorf("got %+v", got)
		}
	})
}

// The bubble fails the test if anything is left blocked.
func TestCloseEndsWhatFaultsHold(t *testing.T) {
	inBubble(t, &pb.Subscription{}, func(h *harness) {
		h.publish("", "x")
		s := h.open(&pb.StreamingPullRequest{})
		ids := s.expect("x")
		h.Inject(broker.Rule{Method: broker.Acknowledge, HangReply: true})
		acked := make(chan error)
		go func() { acked <- h.ack(ids...) }()
		synctest.Wait()
		if h.Stats(sub).Acked != 1 {
			h.Error("the ack was not applied before its reply hung")
		}
		h.Silence()
		start := time.Now()
		h.Close()
		h.wantCode(<-acked, codes.Unavailable)
		h.wantCode(<-s.ended, codes.Unavailable)
		if took := time.Since(start); took > 0 || h.Connections() > 0 {
			h.Errorf("Close took %v and left %d connections", took, h.Connections())
		}
	})
}
