package pubsubtest_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

// difference is a point on which the two servers disagree. Its probe says what a server did.
type difference struct {
	name             string
	broker, emulator string
	options          options
	probe            func(s *scene) string
}

var differences = []difference{
	{"101 attributes", "refused", "accepted", nil, publishing(withAttributes(101))},
	{"An attribute key of 257 bytes", "refused", "accepted", nil, publishing(withAttribute(strings.Repeat("k", 257), "v"))},
	{"An attribute value of 1,025 bytes", "refused", "accepted", nil, publishing(withAttribute("k", strings.Repeat("v", 1025)))},
	{"An attribute key that starts with `goog`", "refused", "accepted", nil, publishing(withAttribute("google", "v"))},
	{"An ordering key of 1,025 bytes", "refused", "accepted", nil, publishing(withKey(strings.Repeat("k", 1025)))},
	{"Two ordering keys in a request", "refused", "accepted", nil, publishing(withKey("a"), withKey("b"))},
	{"A request of 10,000,001 bytes or more", "refused", "accepted", nil, publishing(&pb.PubsubMessage{Data: make([]byte, 10_000_001)})},
	{"An ack request over 512 KiB", "refused", "accepted", nil, hugeAck},
	{"Stream flow control", "enforced", "ignored", nil, flowControl},
	{"A stream's ping", "answered", "not answered", nil, ping},
	{"A subscription's filter", "applied", "ignored", options{pubsubtest.Filter("attributes:wanted")}, filtering},
	{"A nack of an ordered message", "later ones return too", "only that one returns", ordered, orderedNack},
	{"Exactly-once: the same ack twice", "accepted", "refused", exactlyOnce, repeatedAck},
	{"Exactly-once and ordered: one request acks out of order", "accepted", "refused", slices.Concat(ordered, exactlyOnce), shuffledAcks},
	{"An expiration policy under a day", "refused", "accepted", nil, shortExpiration},
	{"A retry policy", "backs off", "ignored", options{pubsubtest.RetryPolicy(10*time.Minute, 10*time.Minute)}, retryBackoff},
	{"A Pull from a push subscription", "refused", "accepted", nil, pullFromPush},
	{"An update of labels", "accepted", "refused", nil, updateLabels},
	{"`UpdateSnapshot`", "accepted", "unimplemented", nil, updateSnapshot},
	{"`DetachSubscription`", "accepted", "unimplemented", nil, detach},
	{"A protobuf schema", "accepted", "unimplemented", nil, protobufSchema},
	{"A schema's refusal of a message", "names the field", "gives no cause", nil, refusalCause},
	{"A list of revisions", "newest first", "oldest first", nil, revisionOrder},
	{"Binary Avro with bytes left over", "refused", "accepted", nil, validating(`"int"`, pb.Encoding_BINARY, "\x02\x02")},
	{"Avro's JSON with text left over", "refused", "accepted", nil, validating(`"int"`, pb.Encoding_JSON, `{"a": 1} x`)},
	{"Avro's JSON with 1.5 for an `int`", "refused", "accepted", nil, validating(`"int"`, pb.Encoding_JSON, `{"a": 1.5}`)},
	{"Avro's JSON with U+0100 in `bytes`", "refused", "accepted", nil, validating(`"bytes"`, pb.Encoding_JSON, `{"a": "\u0100"}`)},
	{"REST: a body without JSON's content type", "accepted", "refused", nil, formContentType},
	{"REST: a number in place of a string", "refused", "accepted", nil, publishingJSON(`{"attributes": {"k": 1}}`)},
	{"REST: an attribute that comes twice", "refused", "accepted", nil, publishingJSON(`{"attributes": {"k": "a", "k": "b"}}`)},
	{"REST: JSON's keys without quotes", "refused", "accepted", nil, publishingJSON(`{data: "dGVh"}`)},
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func verdict(err error) string {
	switch status.Code(err) {
	case codes.OK:
		return "accepted"
	case codes.InvalidArgument:
		return "refused"
	case codes.Unimplemented:
		return "unimplemented"
	}
	return err.Error()
}

func publishing(messages ...*pb.PubsubMessage) func(*scene) string {
	return func(s *scene) string { return verdict(s.tryPublish(messages...)) }
}

func withAttribute(key, value string) *pb.PubsubMessage {
	return &pb.PubsubMessage{Attributes: map[string]string{key: value}}
}

func withAttributes(n int) *pb.PubsubMessage {
	m := withAttribute("0", "v")
	for i := range n {
		m.Attributes[fmt.Sprint(i)] = "v"
	}
	return m
}

func withKey(key string) *pb.PubsubMessage {
	return &pb.PubsubMessage{Data: []byte("x"), OrderingKey: key}
}

func hugeAck(s *scene) string {
	s.publish("", "x")
	received := s.pull(1)
	return verdict(s.ack(slices.Repeat(received, 1+(512<<10)/len(received[0].AckId))...))
}

func flowControl(s *scene) string {
	st := s.open(&pb.StreamingPullRequest{MaxOutstandingMessages: 1, ProtocolVersion: 1})
	s.publish("", "first")
	st.receive(1)
	s.publish("", "second")
	// An answer to a ping may overtake a message, so one is not enough.
	for range 10 {
		s.check(st.Send(&pb.StreamingPullRequest{}))
		response, open := <-st.responses
		if !open {
			s.Fatalf("the stream ended: %v", st.err)
		}
		if len(response.ReceivedMessages) > 0 {
			return "ignored"
		}
	}
	return "enforced"
}

func ping(s *scene) string {
	st := s.openLive(&pb.StreamingPullRequest{ProtocolVersion: 1})
	s.check(st.Send(&pb.StreamingPullRequest{}))
	s.check(st.CloseSend()) // The server ends the stream once it has dealt with the ping.
	_, answered := <-st.responses
	s.check(st.end())
	return choose(answered, "answered", "not answered")
}

func filtering(s *scene) string {
	s.check(s.tryPublish(withAttribute("other", "v"), withAttribute("wanted", "v")))
	return choose(s.pull(1)[0].Message.Attributes["wanted"] == "v", "applied", "ignored")
}

func orderedNack(s *scene) string {
	s.publish("k", "1", "2", "3")
	received := s.pull(3)
	s.check(s.ack(received[0]))
	s.check(s.modify(0, received[1]))
	s.check(s.ack(received[2]))
	switch got := strings.Join(payloads(s.pullNow(10)), " "); got {
	case "2 3":
		return "later ones return too"
	case "2":
		return "only that one returns"
	default:
		return "got " + got
	}
}

func repeatedAck(s *scene) string {
	s.publish("", "x")
	received := s.pull(1)
	s.check(s.ack(received...))
	return verdict(s.ack(received...))
}

func shuffledAcks(s *scene) string {
	s.publish("k", "1", "2")
	received := s.pull(2)
	return verdict(s.ack(received[1], received[0]))
}

func shortExpiration(s *scene) string {
	_, err := s.CreateSubscription(s.ctx, &pb.Subscription{
		Name: s.sub + "-2", Topic: s.topic, ExpirationPolicy: &pb.ExpirationPolicy{Ttl: durationpb.New(time.Hour)},
	})
	return verdict(err)
}
