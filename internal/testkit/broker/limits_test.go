package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func attribute(key, value string) connector.Message {
	return connector.Message{Attributes: map[string]string{key: value}}
}

func TestMessageLimitsAreExactAndInBytes(t *testing.T) {
	attributes := func(n int) connector.Message {
		m := attribute("0", "")
		for i := range n {
			m.Attributes[fmt.Sprint(i)] = ""
		}
		return m
	}
	keyed := func(key string) connector.Message { return connector.Message{Data: []byte("x"), OrderingKey: key} }
	sized := func(request int) connector.Message {
		const trial = 9_000_000
		overhead := proto.Size(&pb.PublishRequest{Topic: topic, Messages: []*pb.PubsubMessage{{Data: make([]byte, trial)}}}) - trial
		return connector.Message{Data: make([]byte, request-overhead)}
	}
	wide := func(bytes int) string { return strings.Repeat("é", bytes/2) + strings.Repeat("e", bytes%2) }
	for name, c := range map[string]struct{ legal, illegal connector.Message }{
		"attributes":         {attributes(100), attributes(101)},
		"empty key":          {attribute("k", ""), attribute("", "v")},
		"key":                {attribute(wide(256), ""), attribute(wide(257), "")},
		"value":              {attribute("k", wide(1024)), attribute("k", wide(1025))},
		"ordering key":       {keyed(wide(1024)), keyed(wide(1025))},
		"key UTF-8":          {attribute("ÿ", ""), attribute("\xff", "")},
		"value UTF-8":        {attribute("k", "ÿ"), attribute("k", "\xff")},
		"ordering key UTF-8": {keyed("ÿ"), keyed("\xff")},
		"reserved prefix":    {attribute("googclient_traceparent", "v"), attribute("goog", "v")},
		"no content":         {keyed("k"), connector.Message{OrderingKey: "k"}},
		"request":            {sized(10_000_000), sized(10_000_001)},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHarness(t, &pb.Subscription{})
			h.check(h.Publish(t.Context(), topic, c.legal))
			h.wantCode(h.Publish(t.Context(), topic, c.illegal), codes.InvalidArgument)
		})
	}
}

func TestFrameLimit(t *testing.T) {
	h := newHarness(t, &pb.Subscription{})
	_, err := pb.NewPublisherClient(h.conn).Publish(t.Context(), &pb.PublishRequest{Topic: topic, Messages: []*pb.PubsubMessage{{Data: make([]byte, 20<<20)}}})
	h.wantCode(err, codes.ResourceExhausted)
}

func TestPublishSplitsIntoLegalRequests(t *testing.T) {
	h := newHarness(t, &pb.Subscription{})
	large, small := connector.Message{Data: make([]byte, 6_000_000)}, attribute("k", "v")
	messages := append(slices.Repeat([]connector.Message{small}, 1001), large, large, connector.Message{Data: []byte("x"), OrderingKey: "k"})
	h.check(h.Publish(t.Context(), topic, messages...))
	if got := h.TopicStats(topic); got != (broker.TopicStats{Published: 1004, PublishRequests: 4}) {
		t.Errorf("got %+v", got)
	}
}

func TestSubscriptionSettings(t *testing.T) {
	policy := &pb.ExpirationPolicy{Ttl: durationpb.New(24 * time.Hour)}
	h := newHarness(t, &pb.Subscription{ExpirationPolicy: policy})
	got, err := h.client.GetSubscription(t.Context(), &pb.GetSubscriptionRequest{Subscription: sub})
	if err != nil || !proto.Equal(got.ExpirationPolicy, policy) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, config := range []*pb.Subscription{
		{AckDeadlineSeconds: 9},
		{AckDeadlineSeconds: 601},
		{MessageRetentionDuration: durationpb.New(time.Minute)},
		{DeadLetterPolicy: &pb.DeadLetterPolicy{DeadLetterTopic: topic, MaxDeliveryAttempts: 4}},
		{Filter: "attributes:" + strings.Repeat("k", 246)},
		{Filter: `attributes:a AND attributes:b OR attributes:c`},
		{Filter: `attributes.a = b`},
		{Filter: `attributes.a = "b`},
		{Filter: `(attributes:a`},
		{Filter: `data = "x"`},
		{Filter: `NOT`},
	} {
		config.Name, config.Topic = sub+"-2", topic
		h.wantCode(h.CreateSubscription(config), codes.InvalidArgument)
	}
}

func TestFilters(t *testing.T) {
	messages := []connector.Message{
		{Data: []byte("a"), Attributes: map[string]string{"lang": "en", "x.y/z": ""}},
		{Data: []byte("b"), Attributes: map[string]string{"lang": "en-GB", "is-new": `"`}},
		{Data: []byte("c")},
	}
	for filter, want := range map[string]string{
		`attributes:lang`:                           "ab",
		`attributes:"x.y/z"`:                        "a",
		`NOT attributes:lang`:                       "c",
		`-attributes:is-new`:                        "ac",
		`attributes.lang = "en"`:                    "a",
		`attributes.lang != "en"`:                   "bc",
		`attributes.is-new="\""`:                    "b",
		`hasPrefix(attributes.lang, "en-")`:         "b",
		`attributes:lang AND NOT attributes:is-new`: "a",
		`(attributes:lang AND attributes:is-new) OR NOT (attributes:"lang")`: "bc",
	} {
		h := newHarness(t, &pb.Subscription{Filter: filter})
		h.check(h.Publish(t.Context(), topic, messages...))
		received, err := h.Drain(sub)
		got := ""
		for _, m := range received {
			got += string(m.Data)
		}
		if got != want || err != nil || h.Stats(sub).Backlog != 0 {
			t.Errorf("%s: got %q, %v, %+v; want %q", filter, got, err, h.Stats(sub), want)
		}
	}
}

func TestSeekBackNeedsRetention(t *testing.T) {
	for want, retention := range []*durationpb.Duration{nil, durationpb.New(time.Hour)} {
		b := broker.New()
		defer b.Close()
		h := &harness{TB: t, Broker: b}
		h.check(b.Do(t.Context(), broker.CreateTopic, &pb.Topic{Name: topic, MessageRetentionDuration: retention}, nil))
		h.publish("", "before the subscription")
		h.check(b.CreateSubscription(&pb.Subscription{Name: sub, Topic: topic}))
		h.check(b.Do(t.Context(), broker.Seek, &pb.SeekRequest{Subscription: sub, Target: &pb.SeekRequest_Time{Time: &timestamppb.Timestamp{}}}, nil))
		if got := b.Stats(sub).Backlog; got != want {
			t.Errorf("with retention %v, the backlog is %d", retention, got)
		}
	}
}
