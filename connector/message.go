// Package connector holds what the Pub/Sub source and sink share: the message,
// a failed message, and how to reach the service.
package connector

import "time"

// Message is a Pub/Sub message. The source sets every field but Topic; the sink
// reads Data, Attributes, OrderingKey and Topic.
//
// What the source emits is yours to keep, and the sink copies what it is given.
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
	// timestamp when the message came late and was raised to the watermark.
	EventTime time.Time

	// DeliveryAttempt counts from 1. It is 0 unless the subscription has a
	// dead-letter policy.
	DeliveryAttempt int
}

// Failure is a message that could not be decoded, encoded or published, and why.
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
	Undecodable Reason = "undecodable" // The payload could not be decoded.
	Unencodable Reason = "unencodable" // The element could not be encoded.
	Invalid     Reason = "invalid"     // It breaks a limit of the service, and was not sent.
	Refused     Reason = "refused"     // The service answered InvalidArgument.
)
