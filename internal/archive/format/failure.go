package format

import (
	"time"
	"unicode/utf8"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
)

// failureMark is the attribute that tells a stored failure from an archived
// message of a dead-letter topic. The service keeps publishers from using a key
// that begins with "goog".
const failureMark = "goog_archived_failure"

// OfFailure returns the message that is stored for f: its dead-letter record,
// which holds any message whole, whatever is wrong with it.
func OfFailure(f connector.Failure) connector.Message {
	record := deadletter.Encode(f, time.Now())
	record.SetAttribute(failureMark, "1")
	record.PublishTime, record.EventTime = f.Message.PublishTime, f.Message.EventTime
	if utf8.ValidString(f.Message.ID) && utf8.ValidString(f.Message.Subscription) {
		record.ID, record.Subscription = f.Message.ID, f.Message.Subscription
	}
	return record
}

// storable returns m itself, unless a pipeline has given it text that neither
// Avro nor JSON can hold, or our own key. Then it is stored as a failure.
func storable(m *connector.Message) *connector.Message {
	fits := utf8.ValidString(m.OrderingKey) && utf8.ValidString(m.ID) && utf8.ValidString(m.Subscription)
	for key, value := range m.Attributes {
		fits = fits && key != displacedAttribute && utf8.ValidString(key) && utf8.ValidString(value)
	}
	if fits {
		return m
	}
	record := OfFailure(connector.Failure{Message: *m, Reason: connector.Invalid, Detail: "its attributes or keys are reserved, or not UTF-8"})
	return &record
}

// restore returns the message within a stored failure, or any other as it is.
func restore(stored connector.Message) (connector.Message, error) {
	if _, isFailure := stored.Attributes[failureMark]; !isFailure {
		return stored, nil
	}
	record, err := deadletter.Decode(stored)
	m := record.Message
	m.Topic = "" // The topic would override that of a replay.
	if m.PublishTime.IsZero() {
		m.PublishTime = stored.PublishTime
	}
	return m, err
}
