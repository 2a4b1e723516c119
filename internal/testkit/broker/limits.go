package broker

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// The service's limits. Sizes are in bytes.
const (
	maxRequestMessages = 1000
	maxRequestBytes    = 10_000_000
	maxAttributes      = 100
	maxKeyBytes        = 256
	maxValueBytes      = 1024
	maxOrderingKey     = 1024
	maxAckRequestBytes = 512 << 10
	maxNameBytes       = 255

	minDeadlineSeconds = 10
	maxDeadlineSeconds = 600

	minDeliveryAttempts = 5
	maxDeliveryAttempts = 100

	maxResponseMessages = 1000
	// A response ends with the message that takes it past this.
	responseBytes = 1 << 20
)

var (
	resourceName = regexp.MustCompile(`^projects/[^/]+/([a-z]+)/([A-Za-z][A-Za-z0-9._~+%-]{2,})$`)

	errMalformed = errors.New("it is malformed")
)

// checkName checks the full name of one of "topics", "subscriptions" or "snapshots".
func checkName(collection, name string) error {
	parts := resourceName.FindStringSubmatch(name)
	if parts == nil || parts[1] != collection || len(parts[2]) > maxNameBytes || strings.HasPrefix(parts[2], "goog") {
		return invalid("invalid resource name %q: want projects/PROJECT/%s/NAME, where NAME has 3 to 255 letters, "+
			`digits or -_.~+%%, starts with a letter, and does not start with "goog"`, name, collection)
	}
	return nil
}

// checkMessage checks an encoded PubsubMessage, and returns its ordering key.
func checkMessage(wire []byte) (orderingKey []byte, err error) {
	var dataBytes, attributes int
	wellFormed := eachField(wire, func(number protowire.Number, field []byte) {
		switch number {
		case messageData:
			dataBytes = len(field)
		case messageAttributes:
			attributes++
			if err == nil {
				err = checkAttribute(field)
			}
		case messageOrderingKey:
			orderingKey = field
		case messageID:
			if !utf8.Valid(field) {
				err = errMalformed
			}
		case messagePublishTime:
			if !eachField(field, func(protowire.Number, []byte) {}) {
				err = errMalformed
			}
		}
	})
	switch {
	case !wellFormed:
		err = errMalformed
	case err != nil:
	case dataBytes == 0 && attributes == 0:
		err = errors.New("it has neither data nor an attribute")
	case attributes > maxAttributes:
		err = fmt.Errorf("it has %d attributes; the limit is %d", attributes, maxAttributes)
	case len(orderingKey) > maxOrderingKey:
		err = fmt.Errorf("its ordering key has %d bytes; the limit is %d", len(orderingKey), maxOrderingKey)
	case !utf8.Valid(orderingKey):
		err = errors.New("its ordering key is not UTF-8")
	}
	return orderingKey, err
}

func checkAttribute(entry []byte) error {
	key, value, wellFormed := splitAttribute(entry)
	switch {
	case !wellFormed:
		return errMalformed
	case len(key) == 0 || len(key) > maxKeyBytes:
		return fmt.Errorf("an attribute key has %d bytes; it must have 1 to %d", len(key), maxKeyBytes)
	case len(value) > maxValueBytes:
		return fmt.Errorf("attribute %q has %d bytes; the limit is %d", key, len(value), maxValueBytes)
	case !utf8.Valid(key) || !utf8.Valid(value):
		return fmt.Errorf("attribute %q is not UTF-8", key)
	// Google's own client publishes googclient_traceparent.
	case bytes.HasPrefix(key, []byte("goog")) && !bytes.HasPrefix(key, []byte("googclient_")):
		return fmt.Errorf(`attribute %q has the reserved prefix "goog"`, key)
	}
	return nil
}
