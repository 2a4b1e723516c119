package deadletter

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

var failedAt = time.Date(2026, 3, 1, 12, 0, 5, 0, time.UTC)

// version1 must never change: records like it wait in users' subscriptions.
var version1 = connector.Message{
	Data: []byte(`{"beampubsubDeadLetter":1,"reason":"invalid","detail":"the value of attribute \"raw\" is not valid UTF-8",` +
		`"failedAt":"2026-03-01T12:00:05Z","topic":"projects/shop/topics/paid","attributes":{"region":"<eu>"},` +
		`"binaryAttributes":[{"key":"raw","value":{"base64":"//4="}}],"orderingKey":"customer-7","messageId":"42",` +
		`"publishTime":"2026-03-01T12:00:00.25Z","eventTime":"2026-03-01T11:59:00Z","deliveryAttempt":2}` +
		"\n{\"order\":17}\n\x00\xff"),
	Attributes: map[string]string{
		"dead_letter_version":   "1",
		"dead_letter_reason":    "invalid",
		"dead_letter_detail":    `the value of attribute "raw" is not valid UTF-8`,
		"dead_letter_failed_at": "2026-03-01T12:00:05Z",
		"dead_letter_topic":     "projects/shop/topics/paid",
	},
}

func TestVersion1(t *testing.T) {
	want := Record{FailedAt: failedAt, Failure: connector.Failure{
		Reason: connector.Invalid,
		Detail: `the value of attribute "raw" is not valid UTF-8`,
		Message: connector.Message{
			Data:        []byte("{\"order\":17}\n\x00\xff"),
			Attributes:  map[string]string{"region": "<eu>", "raw": "\xff\xfe"},
			OrderingKey: "customer-7", Topic: "projects/shop/topics/paid", ID: "42", DeliveryAttempt: 2,
			PublishTime: time.Date(2026, 3, 1, 13, 0, 0, 250e6, time.FixedZone("", 3600)),
			EventTime:   time.Date(2026, 3, 1, 11, 59, 0, 0, time.UTC),
		},
	}}
	got, err := Decode(version1)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("Decode: %v\n%s", err, diff)
	}
	if diff := cmp.Diff(version1, Encode(want.Failure, failedAt)); diff != "" {
		t.Errorf("Encode:\n%s", diff)
	}
}

func TestUnreadableRecordsSayWhy(t *testing.T) {
	for data, want := range map[string]string{
		"":                           "not a dead-letter record",
		"hello\nworld":               "not a dead-letter record",
		"{\"order\":1}\n":            "not a dead-letter record",
		`{"beampubsubDeadLetter":1}`: "not a dead-letter record",
		"{\"beampubsubDeadLetter\":2,\"topic\":[]}\n":       "version 2",
		"{\"beampubsubDeadLetter\":1,\"attributes\":7}\n":   "damaged",
		"{\"beampubsubDeadLetter\":1,\"orderingKey\":{}}\n": "damaged",
	} {
		if _, err := Decode(connector.Message{Data: []byte(data)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

func FuzzRecordIsLegalAndKeepsTheMessage(f *testing.F) {
	f.Add([]byte("data"), "key", "value", "order", "detail", uint8(0), int64(0))
	f.Add([]byte{}, "", "", "", "", uint8(100), int64(-9223372036854775))
	f.Add([]byte("\n\n"), "\xff", "\xfe\n", "\xc3", "\xff\u2028", uint8(255), int64(9223372036854775))
	f.Add([]byte{0}, strings.Repeat("k", 300), strings.Repeat("é", 513), strings.Repeat("é", 600), strings.Repeat("é", 3000), uint8(1), int64(1767225600000))
	f.Fuzz(func(t *testing.T, data []byte, key, value, name, detail string, attributes uint8, millis int64) {
		m := connector.Message{
			Data: data, Attributes: map[string]string{key: value},
			OrderingKey: name, Topic: name, ID: name, Subscription: name, EventTime: time.UnixMilli(millis),
		}
		for i := range int(attributes) {
			m.Attributes[strconv.Itoa(i)] = "v"
		}
		record := Encode(connector.Failure{Message: m, Reason: connector.Refused, Detail: detail}, failedAt)
		if _, err := limits.Check("projects/p/topics/dead", &record); err != nil {
			t.Fatalf("the record is illegal: %v", err)
		}
		got, err := Decode(record)
		if diff := cmp.Diff(m, got.Message, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
	})
}

func FuzzWhatIsReadCanBeWrittenAgain(f *testing.F) {
	f.Add(version1.Data)
	f.Add([]byte("{\"beampubsubDeadLetter\":1,\"eventTime\":null,\"failedAt\":-5,\"topic\":null}\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := Decode(connector.Message{Data: data})
		if err != nil {
			return
		}
		second, err := Decode(Encode(first.Failure, first.FailedAt))
		if diff := cmp.Diff(first.Message, second.Message, cmpopts.EquateEmpty()); err != nil || diff != "" {
			t.Fatalf("%v\n%s", err, diff)
		}
	})
}
