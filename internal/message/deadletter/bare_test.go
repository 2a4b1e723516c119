package deadletter

import (
	"bytes"
	"maps"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

const deadTopic = "projects/p/topics/dead"

// large begins as a record does, which must not mislead a reader of a bare letter.
var large = append(bytes.Clone(version1.Data), make([]byte, limits.RequestBytes)...)

// mostData is what a request to deadTopic holds.
const mostData = limits.RequestBytes - len(deadTopic) - 12

// The attributes must never change: letters like it wait in users' subscriptions.
func TestBareLetter(t *testing.T) {
	own := map[string]string{"padding": strings.Repeat("\x01", 1000), "dead_letter_topic": "its own", servicePrefix + "Subscription": "s"}
	want := Record{FailedAt: failedAt, Failure: connector.Failure{Reason: connector.Undecodable, Detail: "cut short", Message: connector.Message{
		Attributes: own, OrderingKey: "key", ID: "42", Subscription: "projects/p/subscriptions/in",
	}}}
	f := want.Failure
	f.Message.Data = large[:mostData-2000]
	letter, bare, err := For(deadTopic, f, failedAt)
	attributes := map[string]string{
		"dead_letter_bare":         "CloudPubSubDeadLetterSourceSubscription,dead_letter_topic",
		"dead_letter_reason":       "undecodable",
		"dead_letter_subscription": "projects/p/subscriptions/in",
		"dead_letter_message_id":   "42",
		"dead_letter_failed_at":    "2026-03-01T12:00:05Z",
		"dead_letter_detail":       "cut short",
	}
	maps.Copy(attributes, own)
	if diff := cmp.Diff(attributes, letter.Attributes); err != nil || !bare || diff != "" {
		t.Fatalf("For: %v, %v\n%s", bare, err, diff)
	}
	if _, ok := Forwarded(letter); ok {
		t.Error("it was taken for a letter of the service's")
	}
	got, err := Decode(letter)
	whole := bytes.Equal(got.Message.Data, f.Message.Data)
	got.Message.Data = nil
	if diff := cmp.Diff(want, got); err != nil || !whole || diff != "" {
		t.Errorf("Decode: %v, %v\n%s", whole, err, diff)
	}
}

func TestAMessageOfAnySizeThatFitsComesBack(t *testing.T) {
	data, own := large[1:], map[string]string{"k": "v"}
	for spare := 0; spare < 600; spare += 19 {
		m := connector.Message{Data: data[:mostData-8-spare], Attributes: own, Subscription: "projects/p/subscriptions/in"}
		letter, _, err := For(deadTopic, connector.Failure{Message: m, Reason: connector.Undecodable, Detail: "why"}, failedAt)
		if err == nil {
			_, err = limits.Check(deadTopic, &letter)
		}
		got, undecoded := Decode(letter)
		if err != nil || undecoded != nil || !bytes.Equal(got.Message.Data, m.Data) || !maps.Equal(got.Message.Attributes, map[string]string{"k": "v"}) {
			t.Fatalf("with %d bytes to spare: %v, %v, %v", spare, err, undecoded, got.Message.Attributes)
		}
	}
}

func TestWhatTheServiceAddedMakesWay(t *testing.T) {
	m := connector.Message{Data: large[:mostData], Attributes: map[string]string{"googclient_schemaencoding": "JSON", servicePrefix + "DeliveryCount": "5"}}
	if letter, _, err := For(deadTopic, connector.Failure{Message: m}, failedAt); err != nil || len(letter.Attributes) > 0 || len(m.Attributes) != 2 {
		t.Errorf("got %v, %v, and the message has %v", letter.Attributes, err, m.Attributes)
	}
}

func TestAPrintNeverPassesForAMessage(t *testing.T) {
	f := connector.Failure{Message: connector.Message{Data: large[:mostData]}, Reason: connector.Unencodable}
	if _, _, err := For(deadTopic, f, failedAt); err == nil {
		t.Error("it went without its reason")
	}
}
