package broker

import (
	"bytes"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/beampubsub/beampubsub/connector"
)

// Field numbers of google.pubsub.v1. Messages are stored and delivered as they
// were encoded by their publisher, which is most of why the broker is fast.
const (
	publishTopic    = 1
	publishMessages = 2
	publishedIDs    = 1

	messageData        = 1
	messageAttributes  = 2
	messageID          = 3
	messagePublishTime = 4
	messageOrderingKey = 5

	attributeKey   = 1
	attributeValue = 2

	timestampSeconds = 1
	timestampNanos   = 2

	responseMessages   = 1
	responseProperties = 4

	receivedAckID   = 1
	receivedMessage = 2
	receivedAttempt = 3

	propertyExactlyOnce = 1
	propertyOrdered     = 2
)

// body is a message as published. It never changes, and subscriptions share it.
type body struct {
	wire        []byte // A PubsubMessage.
	orderingKey string
}

// message is one subscription's copy of a message.
type message struct {
	*body
	id        uint64
	published int64 // Unix nanoseconds.
	attempts  int32
}

// batch is count messages with consecutive IDs. They take their bodies in turn,
// starting over when those run out, so a batch of millions can be tiny.
type batch struct {
	bodies    []body
	firstID   uint64
	count     int
	published int64
}

func (b batch) at(i int) message {
	return message{body: &b.bodies[i%len(b.bodies)], id: b.firstID + uint64(i), published: b.published}
}

func (b batch) appendTo(messages []message) []message {
	for i := range b.count {
		messages = append(messages, b.at(i))
	}
	return messages
}

func encodeMessage(m connector.Message) []byte {
	var wire []byte
	if len(m.Data) > 0 {
		wire = appendField(wire, messageData, m.Data)
	}
	for key, value := range m.Attributes {
		wire = appendAttribute(wire, key, value)
	}
	if m.OrderingKey != "" {
		wire = appendField(wire, messageOrderingKey, m.OrderingKey)
	}
	return wire
}

func appendAttribute(wire []byte, key, value string) []byte {
	return appendField(wire, messageAttributes, appendField(appendField(nil, attributeKey, key), attributeValue, value))
}

func splitAttribute(entry []byte) (key, value []byte, ok bool) {
	ok = eachField(entry, func(number protowire.Number, field []byte) {
		switch number {
		case attributeKey:
			key = field
		case attributeValue:
			value = field
		}
	})
	return key, value, ok
}

// decodeMessage copies, so that observers cannot change what is stored.
func decodeMessage(wire []byte) (m connector.Message) {
	eachField(wire, func(number protowire.Number, field []byte) {
		switch number {
		case messageData:
			m.Data = bytes.Clone(field)
		case messageAttributes:
			if m.Attributes == nil {
				m.Attributes = map[string]string{}
			}
			key, value, _ := splitAttribute(field)
			m.Attributes[string(key)] = string(value)
		case messageOrderingKey:
			m.OrderingKey = string(field)
		}
	})
	return m
}

// messagesOf decodes a PublishRequest, valid or not.
func messagesOf(topic string, request []byte) (messages []connector.Message) {
	eachField(request, func(number protowire.Number, field []byte) {
		if number == publishMessages {
			m := decodeMessage(field)
			m.Topic = topic
			messages = append(messages, m)
		}
	})
	return messages
}

func (m message) decode() connector.Message {
	decoded := decodeMessage(m.wire)
	decoded.ID = strconv.FormatUint(m.id, 10)
	decoded.PublishTime = time.Unix(0, m.published).UTC()
	return decoded
}

func (m message) attribute(name string) (value []byte, found bool) {
	eachField(m.wire, func(number protowire.Number, field []byte) {
		if number != messageAttributes {
			return
		}
		if k, v, _ := splitAttribute(field); string(k) == name {
			value, found = v, true
		}
	})
	return value, found
}

// appendStamp appends the fields that the service assigns. Coming last, they
// override any that the publisher sent.
func (m message) appendStamp(wire []byte) []byte {
	var scratch [24]byte
	wire = appendField(wire, messageID, strconv.AppendUint(scratch[:0], m.id, 10))
	timestamp := appendNumber(scratch[:0], timestampSeconds, m.published/1e9)
	timestamp = appendNumber(timestamp, timestampNanos, m.published%1e9)
	return appendField(wire, messagePublishTime, timestamp)
}
