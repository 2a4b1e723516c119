package subscriber

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// callCodec is the generated encoding, in buffers that fit a thousand ack IDs.
// gRPC's own pool has nothing between 32 KiB and 1 MiB, and clears all of it.
type callCodec struct{}

var (
	withCallCodec = grpc.ForceCodecV2(callCodec{})
	callBuffers   = mem.NewTieredBufferPool(4<<10, 32<<10, 192<<10, 256<<10, 512<<10)
)

func (callCodec) Name() string { return codec{}.Name() }

// Marshal hands its buffer to gRPC, which alone gives it back.
func (callCodec) Marshal(v any) (mem.BufferSlice, error) {
	request := v.(proto.Message)
	buffer := callBuffers.Get(proto.Size(request))
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*buffer)[:0], request)
	if err != nil {
		return nil, err
	}
	*buffer = encoded
	return mem.BufferSlice{mem.NewBuffer(buffer, callBuffers)}, nil
}

// Unmarshal has nothing to do, since acks and extensions are answered with Empty.
func (callCodec) Unmarshal(mem.BufferSlice, any) error { return nil }
