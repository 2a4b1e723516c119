package deadletter

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

// A bare letter is the dead letter of a message that is too large for a record.
// It is the failed message itself, plus as many marks as fit: attributes that
// describe the failure.
const (
	// bareKey is the first mark. Its value lists the message's own keys that could
	// be taken for marks, so it is nearly always empty.
	bareKey = "dead_letter_bare"

	// bareBytes is less than the data of any bare letter, so size alone
	// identifies a letter that had no room for a mark. A smaller valid message
	// always fits in a record, whose first line is under 1 MB.
	bareBytes = 9_000_000
)

// markKeys are the other marks. Those that a redrive needs come first.
var markKeys = []string{reasonKey, topicKey, subscriptionKey, messageIDKey, failedAtKey, detailKey}

// For returns what to publish to topic for a failure: its record if that fits in a
// request, or else a bare letter. The error says why neither can be published.
func For(topic string, f connector.Failure, at time.Time) (letter connector.Message, bare bool, err error) {
	record := Encode(f, at)
	if _, err := limits.Check(topic, &record); err == nil || len(f.Message.Data) <= bareBytes {
		return record, false, err
	}
	letter = connector.Message{Data: f.Message.Data, Attributes: map[string]string{}, OrderingKey: f.Message.OrderingKey}
	maps.Copy(letter.Attributes, f.Message.Attributes)
	if _, err := limits.Check(topic, &letter); err != nil {
		// What the service adds on delivery can take a message past its own limits.
		maps.DeleteFunc(letter.Attributes, func(key, _ string) bool {
			return strings.HasPrefix(key, "googclient_") || strings.HasPrefix(key, servicePrefix)
		})
	}
	if _, err := limits.Check(topic, &letter); err != nil {
		return letter, true, err
	}

	marks := record.Attributes
	marks[subscriptionKey], marks[messageIDKey] = f.Message.Subscription, f.Message.ID
	addMarks(topic, &letter, marks)
	if f.Reason == connector.Unencodable && letter.Attributes[reasonKey] != string(f.Reason) {
		return letter, true, errors.New("it has no room to say that it holds a print of an element, and no message")
	}
	return letter, true, nil
}

// addMarks adds each mark that fits, and replaces no attribute.
func addMarks(topic string, letter *connector.Message, marks map[string]string) {
	add := func(key, value string) bool {
		if _, taken := letter.Attributes[key]; taken {
			return false
		}
		letter.Attributes[key] = value
		_, err := limits.Check(topic, letter)
		if err != nil {
			delete(letter.Attributes, key)
		}
		return err == nil
	}
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(letter.Attributes)), func(key string) bool {
		return !slices.Contains(markKeys, key) && !strings.HasPrefix(key, servicePrefix)
	})
	if !add(bareKey, strings.Join(own, ",")) {
		return
	}
	for _, key := range markKeys {
		if marks[key] != "" {
			add(key, marks[key])
		}
	}
}

// decodeBare takes the marks off a bare letter. The letter's publish time stands
// in for the times that it does not have.
func decodeBare(letter connector.Message) Record {
	attributes, marks := maps.Clone(letter.Attributes), map[string]string{}
	if own, marked := attributes[bareKey]; marked {
		delete(attributes, bareKey)
		for _, key := range markKeys {
			if !slices.Contains(strings.Split(own, ","), key) {
				marks[key] = attributes[key]
				delete(attributes, key)
			}
		}
	}
	if len(attributes) == 0 {
		attributes = nil
	}
	failedAt, _ := time.Parse(time.RFC3339, marks[failedAtKey])
	return Record{FailedAt: cmp.Or(failedAt, letter.PublishTime), Failure: connector.Failure{
		Reason: connector.Reason(marks[reasonKey]),
		Detail: cmp.Or(marks[detailKey], "the dead letter had no room for the cause, which is in its job's log"),
		Message: connector.Message{
			Data: letter.Data, Attributes: attributes, OrderingKey: letter.OrderingKey, PublishTime: letter.PublishTime,
			Topic: marks[topicKey], Subscription: marks[subscriptionKey], ID: marks[messageIDKey],
		},
	}}
}
