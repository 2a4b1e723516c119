package broker

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// FrameCodec passes gRPC messages through undecoded: it sends a []byte, and
// receives into a *[]byte.
type FrameCodec struct{}

// Name is that of the codec whose bytes pass through.
func (FrameCodec) Name() string { return "proto" }

// Marshal sends v, which must not be changed afterwards.
func (FrameCodec) Marshal(v any) (mem.BufferSlice, error) {
	frame, ok := v.([]byte)
	if !ok {
		return nil, fmt.Errorf("cannot send %T as a frame", v)
	}
	return mem.BufferSlice{mem.SliceBuffer(frame)}, nil
}

// Unmarshal copies data into v.
func (FrameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	frame, ok := v.(*[]byte)
	if !ok {
		return fmt.Errorf("cannot receive a frame into %T", v)
	}
	*frame = data.Materialize()
	return nil
}

// Stream is the server's end of a call, in encoded messages.
type Stream struct{ inner grpc.ServerStream }

// Recv returns the next request, or io.EOF after a half-close.
func (s Stream) Recv() ([]byte, error) {
	var frame []byte
	err := s.inner.RecvMsg(&frame)
	return frame, err
}

// Send sends a response, and keeps it.
func (s Stream) Send(response []byte) error { return s.inner.SendMsg(response) }

// eachField visits the length-delimited fields of an encoded message, and
// reports whether it was well formed.
func eachField(wire []byte, visit func(number protowire.Number, value []byte)) bool {
	for len(wire) > 0 {
		number, kind, n := protowire.ConsumeTag(wire)
		if n < 0 {
			return false
		}
		wire = wire[n:]
		if kind == protowire.BytesType {
			var value []byte
			if value, n = protowire.ConsumeBytes(wire); n >= 0 {
				visit(number, value)
			}
		} else {
			n = protowire.ConsumeFieldValue(number, kind, wire)
		}
		if n < 0 {
			return false
		}
		wire = wire[n:]
	}
	return true
}

// resourceOf returns what a request is about: field 1, which is a name in
// every Pub/Sub request but the updates.
func resourceOf(request []byte) (resource string) {
	eachField(request, func(number protowire.Number, value []byte) {
		if number == 1 {
			resource = string(value)
		}
	})
	return resource
}

// appendHeader starts a length-delimited field of size bytes.
func appendHeader(wire []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(wire, number, protowire.BytesType), uint64(size))
}

func appendField[T string | []byte](wire []byte, number protowire.Number, value T) []byte {
	return append(appendHeader(wire, number, len(value)), value...)
}

func appendNumber(wire []byte, number protowire.Number, value int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(wire, number, protowire.VarintType), uint64(value))
}
