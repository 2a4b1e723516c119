package accumulator

import (
	"iter"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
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

// A chunk has room for as much again as its batch holds, up to chunkBytes or
// chunkMessages, whichever is more.
const (
	chunkBytes    = 32 << 10
	chunkMessages = 6
)

// wire is the messages of a PublishRequest, encoded. It grows by chunks, so that
// a small batch stays small and a large one is never copied. No message spans two.
type wire struct {
	chunks []*[]byte
	size   int

	// frozen counts the references to the chunks, once a call may have them. A
	// chunk is reused only when the batch and gRPC have both let go of it.
	frozen mem.BufferSlice
}

// reserve returns the last chunk, with room for n more bytes.
func (w *wire) reserve(n int) *[]byte {
	last := len(w.chunks) - 1
	if last < 0 || cap(*w.chunks[last])-len(*w.chunks[last]) < n {
		chunk := chunkPool.Get(max(n, min(w.size, max(chunkBytes, chunkMessages*n))))
		*chunk = (*chunk)[:0]
		w.chunks = append(w.chunks, chunk)
		last++
	}
	w.size += n
	return w.chunks[last]
}

// attributes are those of one message, encoded.
type attributes []byte

// check is limits.Check, and encodes the attributes of m on the way.
func (a *attributes) check(topic string, m *connector.Message) (size int, err error) {
	*a = (*a)[:0]
	return limits.CheckEach(topic, m, func(key, value string) {
		b := appendHeader(*a, messageAttributes, limits.FieldSize(len(key))+limits.FieldSize(len(value)))
		*a = appendString(appendString(b, attributeKey, key), attributeValue, value)
	})
}

// appendMessage encodes m, whose size and attributes a check gave.
func (w *wire) appendMessage(m *connector.Message, size int, encoded attributes) {
	chunk := w.reserve(limits.FieldSize(size))
	b := appendHeader(*chunk, requestMessages, size)
	if len(m.Data) > 0 {
		b = append(appendHeader(b, messageData, len(m.Data)), m.Data...)
	}
	b = append(b, encoded...)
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
			for rest := *chunk; len(rest) > 0; {
				_, _, n := protowire.ConsumeField(rest)
				if !yield(rest[:n]) {
					return
				}
				rest = rest[n:]
			}
		}
	}
}

// freeze returns a whole PublishRequest, the same for every attempt.
func (w *wire) freeze(topic string) mem.BufferSlice {
	if w.frozen == nil {
		w.frozen = make(mem.BufferSlice, 1, 1+len(w.chunks))
		w.frozen[0] = mem.SliceBuffer(appendString(make([]byte, 0, limits.FieldSize(len(topic))), requestTopic, topic))
		for _, chunk := range w.chunks {
			w.frozen = append(w.frozen, mem.NewBuffer(chunk, &chunkPool))
		}
	}
	return w.frozen
}

// release gives up the batch's own reference. No call may be running.
func (w *wire) release() {
	w.frozen.Free()
	*w = wire{}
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
