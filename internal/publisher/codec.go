package publisher

import (
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec sends a request that is already encoded, and reads the response only
// if there is somewhere to put it.
type codec struct{}

// Name makes the call look like any other to the server.
func (codec) Name() string { return "proto" }

func (codec) Marshal(request any) (mem.BufferSlice, error) {
	parts := request.([][]byte)
	buffers := make(mem.BufferSlice, len(parts))
	for i, part := range parts {
		buffers[i] = mem.SliceBuffer(part)
	}
	return buffers, nil
}

func (codec) Unmarshal(data mem.BufferSlice, response any) error {
	if response := response.(*pubsubpb.PublishResponse); response != nil {
		return proto.Unmarshal(data.Materialize(), response)
	}
	return nil
}
