package accumulator

import (
	"iter"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/limits"
)

// The tags of the fields in use, all of which are length-delimited.
const (
	requestTopic    = 1<<3 | 2
	requestMessages = 2<<3 | 2

	messageData        = 1<<3 | 2
	messageAttributes  = 2<<3 | 2
	messageOrderingKey = 5<<3 | 2

	attributeKey   = 1<<3 | 2
	attributeValue = 2<<3 | 2
)

// maxChunkBytes bounds the room that a batch leaves unused.
const maxChunkBytes = 32 << 10

// wire is the messages of a PublishRequest, encoded. It grows by chunks, so that
// a small batch stays small and a large one is never copied. No message spans two.
type wire struct {
	chunks [][]byte
	size   int
}

// reserve returns the last chunk, with room for n more bytes.
func (w *wire) reserve(n int) *[]byte {
	last := len(w.chunks) - 1
	if last < 0 || cap(w.chunks[last])-len(w.chunks[last]) < n {
		// As much again as there is, in messages of this size.
		w.chunks = append(w.chunks, make([]byte, 0, n*max(1, min(w.size, maxChunkBytes)/n)))
		last++
	}
	w.size += n
	return &w.chunks[last]
}

// appendMessage encodes m, whose size limits.Check gave.
func (w *wire) appendMessage(m *connector.Message, size int) {
	chunk := w.reserve(limits.FieldSize(size))
	b := appendHeader(*chunk, requestMessages, size)
	if len(m.Data) > 0 {
		b = append(appendHeader(b, messageData, len(m.Data)), m.Data...)
	}
	for key, value := range m.Attributes {
		b = appendHeader(b, messageAttributes, limits.FieldSize(len(key))+limits.FieldSize(len(value)))
		b = appendString(appendString(b, attributeKey, key), attributeValue, value)
	}
	if m.OrderingKey != "" {
		b = appendString(b, messageOrderingKey, m.OrderingKey)
	}
	*chunk = b
}

// appendField copies a message that fields yielded.
func (w *wire) appendField(field []byte) {
	chunk := w.reserve(len(field))
	*chunk = append(*chunk, field...)
}

// fields yields each message, with its tag and length.
func (w *wire) fields() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, chunk := range w.chunks {
			for len(chunk) > 0 {
				_, _, n := protowire.ConsumeField(chunk)
				if !yield(chunk[:n]) {
					return
				}
				chunk = chunk[n:]
			}
		}
	}
}

// request returns the parts of a whole PublishRequest.
func (w *wire) request(topic string) [][]byte {
	parts := make([][]byte, 0, 1+len(w.chunks))
	head := appendString(make([]byte, 0, limits.FieldSize(len(topic))), requestTopic, topic)
	return append(append(parts, head), w.chunks...)
}

// decodeField returns a message that shares no memory with field.
func decodeField(field []byte) connector.Message {
	body, _ := protowire.ConsumeBytes(field[1:])
	var m pubsubpb.PubsubMessage
	if err := proto.Unmarshal(body, &m); err != nil {
		panic("accumulator: cannot read back a message that was checked and encoded here: " + err.Error())
	}
	return connector.Message{Data: m.Data, Attributes: m.Attributes, OrderingKey: m.OrderingKey}
}

func appendHeader(b []byte, tag byte, length int) []byte {
	return protowire.AppendVarint(append(b, tag), uint64(length))
}

func appendString(b []byte, tag byte, s string) []byte {
	return append(appendHeader(b, tag, len(s)), s...)
}
