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
	deliveries    []delivery
	bytes, wire   int
	properties    properties
	hasProperties bool
}

type properties struct{ exactlyOnce, ordered bool }

// codec decodes responses with half the work of the generated code and its
// conversion (see BenchmarkDecode). Nothing that it returns points into gRPC's
// buffers or shares memory between messages, so a DoFn may keep or change any
// of it. Only the ack IDs of a response share one allocation.
type codec struct {
	subscription string // for every message
}

func (codec) Name() string { return proto.Name }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	return encoding.GetCodecV2(proto.Name).Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	d := decoders.Get().(*decoder)
	defer decoders.Put(d)
	d.subscription = c.subscription
	return d.response(v.(*response), data)
}

var errMalformed = errors.New("malformed StreamingPullResponse")

// decoder holds what is reused from one message to the next. The field numbers
// below are those of google/pubsub/v1/pubsub.proto.
type decoder struct {
	subscription string
	top          framedFields
	ackIDs       strings.Builder
	// text is a message's attributes, each key before its value, and ends says where each ends.
	text []byte
	ends []int
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

func (d *decoder) response(r *response, frames mem.BufferSlice) error {
	f := &d.top
	defer f.begin(nil)
	count, ackIDBytes := 0, 0
	for f.begin(frames); f.next(); {
		if f.tag == 1<<3|bytesField {
			count++
			if first := f.peek(min(f.size, maxHeader)); len(first) > 0 && uint64(first[0]) == 1<<3|bytesField {
				length, _ := protowire.ConsumeVarint(first[1:])
				ackIDBytes += int(min(length, uint64(f.size)))
			}
		}
	}
	*r = response{messages: make([]connector.Message, count), deliveries: make([]delivery, 0, count)}
	defer d.ackIDs.Reset()
	d.ackIDs.Grow(ackIDBytes) // Ack IDs may be held for long, so allocate no more than they need.
	for f.begin(frames); !f.malformed && f.next(); {
		switch f.tag {
		case 1<<3 | bytesField:
			r.wire += f.size
			d.received(r, f.inner())
		case 4<<3 | bytesField:
			r.hasProperties = true
			r.properties.decode(f.inner())
		}
	}
	if f.malformed {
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

// parts are the pieces of one message, which still point into the frames.
type parts struct {
	ackID, id, orderingKey, data []byte
	seconds, nanos               int64
	timed                        bool
}

// received decodes a ReceivedMessage.
func (d *decoder) received(r *response, f fields) {
	d.text, d.ends = d.text[:0], d.ends[:0]
	m := &r.messages[len(r.deliveries)]
	var p parts
	for f.next() {
		switch f.tag {
		case 1<<3 | bytesField:
			p.ackID = f.bytes()
		case 2<<3 | bytesField:
			p = d.message(p, f.inner())
		case 3<<3 | varintField:
			m.DeliveryAttempt = int(int32(f.varint))
		}
	}
	r.bytes += len(d.text) + len(p.orderingKey) + len(p.data)
	d.fill(m, &p)
	d.ackIDs.Write(p.ackID)
	r.deliveries = append(r.deliveries, delivery{d.ackIDs.String()[d.ackIDs.Len()-len(p.ackID):], identify(m.ID, m.PublishTime)})
}

// message decodes a PubsubMessage.
func (d *decoder) message(p parts, f fields) parts {
	for f.next() {
		switch f.tag {
		case 1<<3 | bytesField:
			p.data = f.bytes()
		case 2<<3 | bytesField:
			d.attribute(f.inner())
		case 3<<3 | bytesField:
			p.id = f.bytes()
		case 4<<3 | bytesField:
			p.timed = true
			for stamp := f.inner(); stamp.next(); {
				switch stamp.tag {
				case 1<<3 | varintField:
					p.seconds = int64(stamp.varint)
				case 2<<3 | varintField:
					p.nanos = int64(int32(stamp.varint))
				}
			}
		case 5<<3 | bytesField:
			p.orderingKey = f.bytes()
		}
	}
	return p
}

func (d *decoder) attribute(f fields) {
	var key, value []byte
	for f.next() {
		switch f.tag {
		case 1<<3 | bytesField:
			key = f.bytes()
		case 2<<3 | bytesField:
			value = f.bytes()
		}
	}
	d.text = append(d.text, key...)
	d.text = append(d.text, value...)
	d.ends = append(d.ends, len(d.text)-len(value), len(d.text))
}

// fill copies the decoded message into m, all its text in one allocation.
func (d *decoder) fill(m *connector.Message, p *parts) {
	d.text = append(d.text, p.id...)
	d.text = append(d.text, p.orderingKey...)
	text, start := string(d.text), 0
	if len(d.ends) > 0 {
		m.Attributes = make(map[string]string, len(d.ends)/2)
		for i := 0; i < len(d.ends); i += 2 {
			m.Attributes[text[start:d.ends[i]]] = text[d.ends[i]:d.ends[i+1]]
			start = d.ends[i+1]
		}
	}
	m.ID, m.Subscription = text[start:][:len(p.id)], d.subscription
	if len(p.orderingKey) > 0 {
		m.OrderingKey = text[start+len(p.id):]
	}
	if len(p.data) > 0 {
		m.Data = slices.Clone(p.data)
	}
	if p.timed {
		m.PublishTime = time.Unix(p.seconds, p.nanos).UTC()
	}
}
