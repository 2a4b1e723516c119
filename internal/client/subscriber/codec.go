package subscriber

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/beampubsub/beampubsub/connector"
)

// response is a StreamingPullResponse, decoded straight into messages.
type response struct {
	messages      []connector.Message
	ackIDs        []string
	bytes, wire   int
	properties    properties
	hasProperties bool
}

type properties struct{ exactlyOnce, ordered bool }

// codec decodes responses with half the work of the generated code and its
// conversion (see BenchmarkDecode). Nothing that it returns points into gRPC's
// buffers or shares memory between messages, so a DoFn may keep or change any
// of it. Only the ack IDs of a response share one allocation.
type codec struct{}

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	return encoding.GetCodecV2(proto.Name).Marshal(v)
}

// scratch is not gRPC's pool, which clears every buffer that it hands out.
var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], data.Len())[:data.Len()]
	data.CopyTo(*buffer)
	return v.(*response).decode(*buffer)
}

var errMalformed = errors.New("malformed StreamingPullResponse")

// fields walks the fields of one protobuf message. Field numbers are those of
// google/pubsub/v1/pubsub.proto.
type fields struct {
	rest      []byte
	malformed *bool

	// The current field, which has bytes or a varint as its tag says.
	tag    uint64
	bytes  []byte
	varint uint64
}

const (
	bytesField  = uint64(protowire.BytesType)
	varintField = uint64(protowire.VarintType)
)

func (f *fields) next() bool {
	if len(f.rest) == 0 {
		return false
	}
	number, kind, n := protowire.ConsumeTag(f.rest)
	size := -1
	if n > 0 {
		switch value := f.rest[n:]; kind {
		case protowire.BytesType:
			f.bytes, size = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			f.varint, size = protowire.ConsumeVarint(value)
		default:
			size = protowire.ConsumeFieldValue(number, kind, value)
		}
	}
	if size < 0 {
		*f.malformed = true
		return false
	}
	f.tag, f.rest = protowire.EncodeTag(number, kind), f.rest[n+size:]
	return true
}

// inner walks the message that the current field holds.
func (f *fields) inner() fields { return fields{rest: f.bytes, malformed: f.malformed} }

func (r *response) decode(b []byte) error {
	var malformed bool
	count := 0
	for f := (fields{rest: b, malformed: &malformed}); f.next(); {
		if f.tag == 1<<3|bytesField {
			count++
		}
	}
	*r = response{messages: make([]connector.Message, 0, count), ackIDs: make([]string, 0, count)}
	var d decoder
	for f := (fields{rest: b, malformed: &malformed}); f.next(); {
		switch f.tag {
		case 1<<3 | bytesField:
			r.wire += len(f.bytes)
			d.received(r, f.inner(), count-len(r.messages))
		case 4<<3 | bytesField:
			r.hasProperties = true
			r.properties.decode(f.inner())
		}
	}
	if malformed {
		return errMalformed
	}
	return nil
}

func (p *properties) decode(f fields) {
	for f.next() {
		switch f.tag {
		case 1<<3 | varintField:
			p.exactlyOnce = f.varint != 0
		case 2<<3 | varintField:
			p.ordered = f.varint != 0
		}
	}
}

// decoder holds what is reused from one message of a response to the next.
type decoder struct {
	ackIDs strings.Builder
	// texts are a message's ID and ordering key, then its attributes' keys and values.
	texts          [][]byte
	data           []byte
	seconds, nanos int64
	timed          bool
}

// received decodes a ReceivedMessage, of which the response has remaining left.
func (d *decoder) received(r *response, f fields, remaining int) {
	d.texts, d.data, d.seconds, d.nanos, d.timed = append(d.texts[:0], nil, nil), nil, 0, 0, false
	var ackID []byte
	var m connector.Message
	for f.next() {
		switch f.tag {
		case 1<<3 | bytesField:
			ackID = f.bytes
		case 2<<3 | bytesField:
			d.message(f.inner())
		case 3<<3 | varintField:
			m.DeliveryAttempt = int(int32(f.varint))
		}
	}
	if d.ackIDs.Cap() == 0 {
		d.ackIDs.Grow(min(len(ackID), 256) * remaining)
	}
	d.ackIDs.Write(ackID)
	r.ackIDs = append(r.ackIDs, d.ackIDs.String()[d.ackIDs.Len()-len(ackID):])
	r.bytes += d.fill(&m)
	r.messages = append(r.messages, m)
}

// message decodes a PubsubMessage.
func (d *decoder) message(f fields) {
	for f.next() {
		switch f.tag {
		case 1<<3 | bytesField:
			d.data = f.bytes
		case 2<<3 | bytesField:
			var key, value []byte
			for entry := f.inner(); entry.next(); {
				switch entry.tag {
				case 1<<3 | bytesField:
					key = entry.bytes
				case 2<<3 | bytesField:
					value = entry.bytes
				}
			}
			d.texts = append(d.texts, key, value)
		case 3<<3 | bytesField:
			d.texts[0] = f.bytes
		case 4<<3 | bytesField:
			d.timed = true
			for stamp := f.inner(); stamp.next(); {
				switch stamp.tag {
				case 1<<3 | varintField:
					d.seconds = int64(stamp.varint)
				case 2<<3 | varintField:
					d.nanos = int64(int32(stamp.varint))
				}
			}
		case 5<<3 | bytesField:
			d.texts[1] = f.bytes
		}
	}
}

// fill copies the decoded message into m, all its text in one allocation, and
// returns the size of its payload.
func (d *decoder) fill(m *connector.Message) (size int) {
	for _, text := range d.texts {
		size += len(text)
	}
	var all strings.Builder
	all.Grow(size)
	own := func(text []byte) string {
		all.Write(text)
		return all.String()[all.Len()-len(text):]
	}
	m.ID, m.OrderingKey = own(d.texts[0]), own(d.texts[1])
	if attributes := d.texts[2:]; len(attributes) > 0 {
		m.Attributes = make(map[string]string, len(attributes)/2)
		for i := 0; i < len(attributes); i += 2 {
			key := own(attributes[i])
			m.Attributes[key] = own(attributes[i+1])
		}
	}
	if len(d.data) > 0 {
		m.Data = slices.Clone(d.data)
	}
	if d.timed {
		m.PublishTime = time.Unix(d.seconds, d.nanos).UTC()
	}
	return size - len(m.ID) + len(m.Data)
}
