// Package deadletter turns a failed message into a record that Pub/Sub accepts
// whatever was wrong with the message, and back.
//
// A record's data is one line of JSON, a newline, and the message's data
// untouched. Its attributes repeat what is useful in a filter. A message too large
// for that goes bare. Both forms are a contract, described in docs/sink.md: every
// version must stay readable.
package deadletter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

const (
	version = 1

	// maxDetailBytes keeps a decoder's error that quotes its input from making
	// a record too large.
	maxDetailBytes = 4096
)

// The attributes that describe a failure. Only a bare letter has the last two.
const (
	reasonKey       = "dead_letter_reason"
	detailKey       = "dead_letter_detail"
	failedAtKey     = "dead_letter_failed_at"
	topicKey        = "dead_letter_topic"
	subscriptionKey = "dead_letter_subscription"
	messageIDKey    = "dead_letter_message_id"
)

// Record is a failure and its time.
type Record struct {
	connector.Failure
	FailedAt time.Time
}

type header struct {
	Version  int              `json:"beampubsubDeadLetter"`
	Reason   connector.Reason `json:"reason"`
	Detail   string           `json:"detail"`
	FailedAt instant          `json:"failedAt"`

	Topic            text              `json:"topic,omitempty"`
	Attributes       map[string]string `json:"attributes,omitempty"`
	BinaryAttributes []binaryAttribute `json:"binaryAttributes,omitempty"`
	OrderingKey      text              `json:"orderingKey,omitempty"`
	ID               text              `json:"messageId,omitempty"`
	PublishTime      instant           `json:"publishTime,omitzero"`
	EventTime        instant           `json:"eventTime,omitzero"`
	DeliveryAttempt  int               `json:"deliveryAttempt,omitempty"`
	Subscription     text              `json:"subscription,omitempty"`
}

// Encode returns the record of a failure. The only limit of the service that it
// can break is the size of a request.
func Encode(f connector.Failure, at time.Time) connector.Message {
	m := f.Message
	h := header{
		Version: version, Reason: f.Reason, Detail: shorten(f.Detail, maxDetailBytes), FailedAt: instant{at},
		Topic: text(m.Topic), OrderingKey: text(m.OrderingKey), ID: text(m.ID), Subscription: text(m.Subscription),
		PublishTime: instant{m.PublishTime}, EventTime: instant{m.EventTime}, DeliveryAttempt: m.DeliveryAttempt,
	}
	h.Attributes, h.BinaryAttributes = splitAttributes(m.Attributes)

	data := bytes.NewBuffer(make([]byte, 0, 512+len(m.Data)))
	encoder := json.NewEncoder(data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(h); err != nil {
		panic(err) // No field of a header has a value that JSON cannot hold.
	}
	data.Write(m.Data)

	attributes := map[string]string{
		"dead_letter_version": fmt.Sprint(version),
		reasonKey:             shorten(string(f.Reason), limits.AttributeValueBytes),
		detailKey:             shorten(f.Detail, limits.AttributeValueBytes),
		failedAtKey:           at.UTC().Format(time.RFC3339Nano),
	}
	if m.Topic != "" {
		attributes[topicKey] = shorten(m.Topic, limits.AttributeValueBytes)
	}
	return connector.Message{Data: data.Bytes(), Attributes: attributes}
}

// Decode reads a record, of which it needs only the data, or a bare letter. The
// result shares the data.
func Decode(record connector.Message) (Record, error) {
	line, data, whole := bytes.Cut(record.Data, []byte("\n"))
	// The version is read first and alone, since another version may give the
	// fields other types.
	var marked struct {
		Version int `json:"beampubsubDeadLetter"`
	}
	isRecord := whole && json.Unmarshal(line, &marked) == nil && marked.Version != 0
	if _, saysBare := record.Attributes[bareKey]; len(record.Data) > bareBytes && (saysBare || !isRecord) {
		return decodeBare(record), nil
	}
	if !isRecord {
		return Record{}, errors.New("not a dead-letter record: its data does not begin with the line of JSON that beampubsub writes")
	}
	if marked.Version != version {
		return Record{}, fmt.Errorf("a dead-letter record of version %d, and this program reads version %d: upgrade it", marked.Version, version)
	}
	var h header
	if err := json.Unmarshal(line, &h); err != nil {
		return Record{}, fmt.Errorf("a damaged dead-letter record: %.200q", err.Error())
	}
	m := connector.Message{
		Attributes: joinAttributes(h.Attributes, h.BinaryAttributes), OrderingKey: string(h.OrderingKey),
		Topic: string(h.Topic), ID: string(h.ID), Subscription: string(h.Subscription),
		PublishTime: h.PublishTime.Time, EventTime: h.EventTime.Time, DeliveryAttempt: h.DeliveryAttempt,
	}
	if len(data) > 0 {
		m.Data = data
	}
	return Record{connector.Failure{Message: m, Reason: h.Reason, Detail: h.Detail}, h.FailedAt.Time}, nil
}

// shorten returns s as valid UTF-8 of at most limit bytes.
func shorten(s string, limit int) string {
	const ellipsis = "…"
	s = strings.ToValidUTF8(s, "\uFFFD")
	if len(s) <= limit {
		return s
	}
	end := limit - len(ellipsis)
	for !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}
