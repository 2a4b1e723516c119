package schema

import (
	"context"
	"fmt"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/bom"
)

// parseProto returns the one top-level message of a .proto file, which may
// import nothing.
func parseProto(definition string) (protoreflect.MessageDescriptor, error) {
	const name = "schema.proto"
	source := &protocompile.SourceResolver{Accessor: protocompile.SourceAccessorFromMap(map[string]string{name: definition})}
	files, err := (&protocompile.Compiler{Resolver: source}).Compile(context.Background(), name)
	if err != nil {
		return nil, fmt.Errorf("the definition is neither Avro's JSON nor a .proto file without imports: %w", err)
	}
	if n := files[0].Messages().Len(); n != 1 {
		return nil, fmt.Errorf("the definition has %d top-level messages, and Pub/Sub takes one: nest the others in it", n)
	}
	return files[0].Messages().Get(0), nil
}

// MarshalProto returns the data of a message for m, with no schema to check it by.
func MarshalProto(m proto.Message, e connector.Encoding) (data []byte, err error) {
	if e == connector.JSONEncoding {
		data, err = protojson.Marshal(m)
	} else {
		data, err = proto.Marshal(m)
	}
	if err != nil {
		return nil, tidyProtoError(err)
	}
	return data, nil
}

// unmarshalProto reads data into a new message of the type that d describes.
func unmarshalProto(d protoreflect.MessageDescriptor, data []byte, e connector.Encoding) (*dynamicpb.Message, error) {
	m := dynamicpb.NewMessage(d)
	if e == connector.JSONEncoding {
		data = bom.Trim(data)
		return m, inJSONField(data, protojson.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(data, m))
	}
	return m, tidyProtoError(proto.UnmarshalOptions{RecursionLimit: maxDepth}.Unmarshal(data, m))
}
