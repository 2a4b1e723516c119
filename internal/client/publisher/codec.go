package publisher

import (
	"slices"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec sends a request that is already encoded, and reads the response only
// if there is somewhere to put it.
type codec struct{}

// Name makes the call look like any other to the server.
func (codec) Name() string { return "proto" }

// Marshal takes a reference for gRPC, which frees it once the bytes are written
// or discarded. That can be long after a cancelled call has returned.
func (codec) Marshal(request any) (mem.BufferSlice, error) {
	body := request.(mem.BufferSlice)
	body.Ref()
	return slices.Clone(body), nil
}

func (codec) Unmarshal(data mem.BufferSlice, response any) error {
	if response := response.(*pubsubpb.PublishResponse); response != nil {
		return proto.Unmarshal(data.Materialize(), response)
	}
	return nil
}
