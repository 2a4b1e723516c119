package subscriber

import (
	"encoding/binary"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// A tag is a field's number, shifted by three, and one of these.
const (
	bytesField  = uint64(protowire.BytesType)
	varintField = uint64(protowire.VarintType)
)

// fields walks the fields of one protobuf message. It moves by offsets, since
// each pointer that is written costs a write barrier while the collector runs.
type fields struct {
	all       []byte
	malformed *bool

	// The current field, which has bytes or a varint as its tag says.
	tag, varint uint64
	start, end  int
}

func (f *fields) next() bool {
	rest := f.all[f.end:]
	if len(rest) == 0 {
		return false
	}
	number, kind, n := protowire.ConsumeTag(rest)
	size, skip := -1, 0
	if n > 0 {
		switch value := rest[n:]; kind {
		case protowire.BytesType:
			var body []byte
			body, size = protowire.ConsumeBytes(value)
			skip = size - len(body)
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
	f.tag, f.start, f.end = protowire.EncodeTag(number, kind), f.end+n+skip, f.end+n+size
	return true
}

func (f *fields) bytes() []byte { return f.all[f.start:f.end] }

// inner walks the message that the current field holds.
func (f *fields) inner() fields { return fields{all: f.bytes(), malformed: f.malformed} }

// framedFields walks a message that is spread over gRPC's frames. It copies only
// the fields that span two, and those one at a time, so that they stay in the cache.
type framedFields struct {
	frames mem.Reader
	pieces [][]byte
	joined []byte

	// The current field, whose value is what frames has next.
	tag       uint64
	size      int
	malformed bool
}

// maxHeader is the most bytes that a tag and a length take.
const maxHeader = 2 * binary.MaxVarintLen64

// begin starts a walk. With nil it lets go of the frames.
func (f *framedFields) begin(frames mem.BufferSlice) {
	f.frames.Reset(frames)
	clear(f.pieces[:cap(f.pieces)])
	f.size, f.malformed = 0, false
}

func (f *framedFields) next() bool {
	if _, _ = f.frames.Discard(f.size); f.frames.Remaining() == 0 {
		return false
	}
	header := f.peek(maxHeader)
	number, kind, n := protowire.ConsumeTag(header)
	f.tag, f.size = protowire.EncodeTag(number, kind), -1
	switch {
	case n < 0:
	case kind == protowire.BytesType:
		if length, m := protowire.ConsumeVarint(header[n:]); m > 0 && length <= uint64(f.frames.Remaining()-n-m) {
			f.size, n = int(length), n+m
		}
	default: // A response has no such field today.
		f.size = protowire.ConsumeFieldValue(number, kind, f.peek(f.frames.Remaining())[n:])
	}
	if f.size < 0 {
		f.malformed = true
		return false
	}
	_, _ = f.frames.Discard(n)
	return true
}

// inner walks the message that the current field holds, until the next call of f.
func (f *framedFields) inner() fields { return fields{all: f.peek(f.size), malformed: &f.malformed} }

// peek returns the next n bytes, or as many as there are.
func (f *framedFields) peek(n int) []byte {
	f.pieces, _ = f.frames.Peek(min(n, f.frames.Remaining()), f.pieces[:0])
	if len(f.pieces) == 1 {
		return f.pieces[0]
	}
	f.joined = f.joined[:0]
	for _, piece := range f.pieces {
		f.joined = append(f.joined, piece...)
	}
	return f.joined
}
