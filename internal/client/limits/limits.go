// Package limits holds the limits that Pub/Sub puts on what is published, and
// checks a message against them.
package limits

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/beampubsub/beampubsub/connector"
)

// The service's limits. Sizes are in bytes, not characters.
const (
	RequestMessages     = 1000
	RequestBytes        = 10_000_000
	Attributes          = 100
	AttributeKeyBytes   = 256
	AttributeValueBytes = 1024
	OrderingKeyBytes    = 1024
)

// Check returns the size of m as a PubsubMessage, or says which limit would make
// the service refuse a request that holds m alone.
//
// The reserved key prefix "goog" is left to the service, which stamps such keys
// on messages itself.
func Check(topic string, m *connector.Message) (size int, err error) {
	return CheckEach(topic, m, func(_, _ string) {})
}

// CheckEach is [Check] that shows each valid attribute to visit, which spares a second walk of the map.
func CheckEach(topic string, m *connector.Message, visit func(key, value string)) (size int, err error) {
	switch {
	case len(m.Data) == 0 && len(m.Attributes) == 0:
		return 0, errors.New("the message is empty: it needs data or at least one attribute")
	case len(m.Attributes) > Attributes:
		return 0, fmt.Errorf("the message has %d attributes, and the limit is %d", len(m.Attributes), Attributes)
	case len(m.OrderingKey) > OrderingKeyBytes:
		return 0, fmt.Errorf("the ordering key %.40q has %d bytes, and the limit is %d", m.OrderingKey, len(m.OrderingKey), OrderingKeyBytes)
	case !utf8.ValidString(m.OrderingKey):
		return 0, fmt.Errorf("the ordering key %.40q is not valid UTF-8", m.OrderingKey)
	}
	for key, value := range m.Attributes {
		if err := checkAttribute(key, value); err != nil {
			return 0, err
		}
		visit(key, value)
		size += FieldSize(FieldSize(len(key)) + FieldSize(len(value)))
	}
	if len(m.Data) > 0 {
		size += FieldSize(len(m.Data))
	}
	if m.OrderingKey != "" {
		size += FieldSize(len(m.OrderingKey))
	}
	if request := FieldSize(len(topic)) + FieldSize(size); request > RequestBytes {
		return 0, fmt.Errorf("the message has %d bytes of data and needs a request of %d bytes, and the limit is %d", len(m.Data), request, RequestBytes)
	}
	return size, nil
}

// CheckOwnKey says why key cannot name an attribute that an option adds to
// every message, if so.
func CheckOwnKey(key string) error {
	if strings.HasPrefix(strings.ToLower(key), "goog") {
		return fmt.Errorf(`%.40q begins with "goog", which the service reserves in any letter case`, key)
	}
	return checkAttribute(key, "")
}

func checkAttribute(key, value string) error {
	switch {
	case key == "":
		return fmt.Errorf("an attribute has an empty key, and a key needs 1 to %d bytes", AttributeKeyBytes)
	case len(key) > AttributeKeyBytes:
		return fmt.Errorf("the attribute key %.40q has %d bytes, and the limit is %d", key, len(key), AttributeKeyBytes)
	case !utf8.ValidString(key):
		return fmt.Errorf("the attribute key %q is not valid UTF-8", key)
	case len(value) > AttributeValueBytes:
		return fmt.Errorf("the value of attribute %q has %d bytes, and the limit is %d", key, len(value), AttributeValueBytes)
	case !utf8.ValidString(value):
		return fmt.Errorf("the value of attribute %q is not valid UTF-8", key)
	}
	return nil
}

// FieldSize returns what n bytes take as a field of a request, with their tag and length.
func FieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

// LongestDuration bounds every setting that is a duration. It is far enough from
// the integer limit that no sum or share of such settings overflows.
const LongestDuration = 10 * 365 * 24 * time.Hour
