// Package connector holds what the Pub/Sub source and sink share: the message,
// a failed message, and how to reach the service.
package connector

import (
	"maps"
	"time"
)

// Message is a Pub/Sub message. The source sets every field but Topic; the sink
// reads Data, Attributes, OrderingKey and Topic.
//
// What the source emits is yours to keep, and the sink copies what it is given.
// Attributes is nil for a message that has none, so set one with
// [Message.SetAttribute].
type Message struct {
	Data        []byte
	Attributes  map[string]string
	OrderingKey string

	// Topic, a full name, overrides the sink's topic for this message.
	Topic string

	// ID and PublishTime are assigned by the service.
	ID          string
	PublishTime time.Time

	// EventTime is the message's own time. It differs from the element's
	// timestamp when the message came late and had to be raised to the watermark.
	EventTime time.Time

	// DeliveryAttempt counts from 1. It is 0 unless the subscription has a
	// dead-letter policy.
	DeliveryAttempt int

	// Subscription is the full name of the subscription that delivered it.
	Subscription string
}

// SetAttribute sets an attribute, whether or not m has any. It gives m a new
// map, so other steps that read the same element do not see the change.
func (m *Message) SetAttribute(key, value string) {
	attributes := make(map[string]string, len(m.Attributes)+1)
	maps.Copy(attributes, m.Attributes)
	attributes[key] = value
	m.Attributes = attributes
}

// Failure is a message that could not be decoded, processed, encoded or
// published, and why.
type Failure struct {
	// Message is whole. Its Topic names the topic that it was meant for, and is
	// empty when the failure came before one was chosen.
	Message Message
	Reason  Reason
	// Detail says what was wrong, for a person.
	Detail string
}

// Reason is the kind of a Failure. Its values are stable: they label metrics
// and are stored in dead-letter records.
type Reason string

// The reasons for which a single message fails. An outage is never one.
const (
	Undecodable   Reason = "undecodable"   // The payload could not be decoded.
	Unprocessable Reason = "unprocessable" // A call or a DoFn failed on it.
	Unencodable   Reason = "unencodable"   // The element could not be encoded.
	Invalid       Reason = "invalid"       // It breaks a limit of the service, and was not sent.
	Refused       Reason = "refused"       // The service answered InvalidArgument.
)

// Decoded is a value together with the message that it came from, so that the
// message's attributes, ordering key, ID and subscription can travel with it,
// through a shuffle too.
//
// Give it as the type of one of package source's decoders, as in
// source.DecodeJSON[connector.Decoded[Order]], and register that same type with
// beam.RegisterType. The decoder leaves Data out. Package sink's encoders
// publish Value as the data, with the Attributes, OrderingKey and Topic.
type Decoded[T any] struct {
	Value T
	Message
}

// Parts returns the value and its message, for code that does not know T.
func (d Decoded[T]) Parts() (value any, m Message) { return d.Value, d.Message }
