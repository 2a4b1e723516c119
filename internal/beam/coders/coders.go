// Package coders encodes a pipeline's elements without loss. It registers
// coders for the connector's types, which are faster than Beam's reflective
// ones and keep bytes that are not UTF-8, and it replaces Beam's coder for a
// user's type that Beam would refuse or change.
//
// Runners checkpoint what these coders write, so every format must stay
// readable. A message, and a value of the field coder, opens with a format
// version.
package coders

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
)

// The formats of a message. A message without a subscription is still written
// in firstFormat, so that a key in an older checkpoint stays equal to itself.
const (
	firstFormat        = 1
	subscriptionFormat = 2 // firstFormat, and then the subscription.
)

func init() {
	register.Function1x1(encodeMessage)
	register.Function1x2(decodeMessage)
	register.Function1x1(encodeFailure)
	register.Function1x2(decodeFailure)
	beam.RegisterCoder(reflect.TypeFor[connector.Message](), encodeMessage, decodeMessage)
	beam.RegisterCoder(reflect.TypeFor[connector.Failure](), encodeFailure, decodeFailure)
	beam.RegisterType(reflect.TypeFor[connector.Message]())
	beam.RegisterType(reflect.TypeFor[connector.Failure]())
}

func encodeMessage(m connector.Message) []byte {
	b := append(make([]byte, 0, len(m.Data)+len(m.Subscription)+128), firstFormat)
	b = appendField(b, m.Data)
	b = binary.AppendUvarint(b, uint64(len(m.Attributes)))
	// Sorted, so that equal messages are equal as keys.
	for _, key := range slices.Sorted(maps.Keys(m.Attributes)) {
		b = appendField(appendField(b, key), m.Attributes[key])
	}
	b = appendField(appendField(appendField(b, m.OrderingKey), m.Topic), m.ID)
	b = appendTime(appendTime(b, m.PublishTime), m.EventTime)
	b = binary.AppendVarint(b, int64(m.DeliveryAttempt))
	if m.Subscription != "" {
		b[0] = subscriptionFormat
		b = appendField(b, m.Subscription)
	}
	return b
}

func decodeMessage(b []byte) (connector.Message, error) {
	r := reader{rest: b}
	m := r.message()
	return m, r.err
}

func encodeFailure(f connector.Failure) []byte {
	return appendField(appendField(encodeMessage(f.Message), string(f.Reason)), f.Detail)
}

func decodeFailure(b []byte) (connector.Failure, error) {
	r := reader{rest: b}
	f := connector.Failure{Message: r.message(), Reason: connector.Reason(r.field()), Detail: string(r.field())}
	return f, r.err
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

func appendTime(b []byte, t time.Time) []byte {
	return binary.AppendUvarint(binary.AppendVarint(b, t.Unix()), uint64(t.Nanosecond()))
}

var errCutShort = errors.New("an encoded Pub/Sub message is cut short")

// reader keeps its first error, and gives zero values after it.
type reader struct {
	rest []byte
	err  error
}

func (r *reader) message() (m connector.Message) {
	format := r.uvarint()
	if format != firstFormat && format != subscriptionFormat && r.err == nil {
		r.err = fmt.Errorf("a Pub/Sub message is encoded in format %d: upgrade beampubsub to read it", format)
	}
	if data := r.field(); len(data) > 0 {
		m.Data = slices.Clone(data)
	}
	for n := r.uvarint(); n > 0 && r.err == nil; n-- {
		if m.Attributes == nil {
			m.Attributes = map[string]string{}
		}
		key := string(r.field())
		m.Attributes[key] = string(r.field())
	}
	m.OrderingKey, m.Topic, m.ID = string(r.field()), string(r.field()), string(r.field())
	m.PublishTime, m.EventTime = r.time(), r.time()
	m.DeliveryAttempt = int(r.varint())
	if format == subscriptionFormat {
		m.Subscription = string(r.field())
	}
	return m
}

// skip consumes the n bytes of a varint, and reports whether all is well. As in
// [binary.Uvarint], n <= 0 means that none could be read.
func (r *reader) skip(n int) bool {
	if r.err == nil && n <= 0 {
		r.err = errCutShort
	}
	if r.err != nil {
		return false
	}
	r.rest = r.rest[n:]
	return true
}

func (r *reader) uvarint() uint64 {
	if v, n := binary.Uvarint(r.rest); r.skip(n) {
		return v
	}
	return 0
}

func (r *reader) varint() int64 {
	if v, n := binary.Varint(r.rest); r.skip(n) {
		return v
	}
	return 0
}

// count reads a number of things that take at least a byte each.
func (r *reader) count() int {
	n := r.uvarint()
	if n > uint64(len(r.rest)) {
		r.err = errCutShort
		return 0
	}
	return int(n)
}

func (r *reader) field() []byte {
	n := r.count()
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) time() time.Time {
	seconds := r.varint()
	return time.Unix(seconds, int64(r.uvarint())).UTC()
}

func init() {
	register.Function1x1(encodeBatch)
	register.Function1x2(decodeBatch)
	beam.RegisterCoder(reflect.TypeFor[Batch](), encodeBatch, decodeBatch)
	beam.RegisterType(reflect.TypeFor[Batch]())
}

// A Batch is messages that cross a shuffle as one element. No checkpoint holds one.
type Batch struct{ Messages []Placed }

// Placed is a message with the timestamp and the pane of its element.
type Placed struct {
	Message connector.Message
	At      int64 // in milliseconds; Beam allows no beam.EventTime in an element
	// Index and NonSpeculativeIndex are those of its pane.
	Index, NonSpeculativeIndex int64
}

// encodeBatch needs no format of its own, since each message opens with one.
func encodeBatch(batch Batch) (b []byte) {
	for _, p := range batch.Messages {
		b = append(b, encodeMessage(p.Message)...)
		b = binary.AppendVarint(binary.AppendVarint(binary.AppendVarint(b, p.At), p.Index), p.NonSpeculativeIndex)
	}
	return b
}

func decodeBatch(b []byte) (batch Batch, err error) {
	r := reader{rest: b}
	for len(r.rest) > 0 && r.err == nil {
		batch.Messages = append(batch.Messages, Placed{r.message(), r.varint(), r.varint(), r.varint()})
	}
	return batch, r.err
}
