package pubsubtest

import (
	"context"
	"fmt"
	"strings"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// Encoding is how the messages of a topic with a schema are written.
type Encoding int32

// The encodings of Pub/Sub.
const (
	JSON   = Encoding(pb.Encoding_JSON)
	Binary = Encoding(pb.Encoding_BINARY)
)

// AvroTopic creates a topic that takes only messages of an Avro schema, and
// plain subscriptions to it. The schema is created too, under the topic's name.
// Give it before any other option that names the topic.
func AvroTopic(name string, encoding Encoding, definition string, subscriptions ...string) Option {
	return schemaTopic(name, encoding, &pb.Schema{Type: pb.Schema_AVRO, Definition: definition}, subscriptions)
}

// ProtoTopic is [AvroTopic] for the text of a .proto file with one top-level
// message and no imports. Google's emulator refuses it.
func ProtoTopic(name string, encoding Encoding, definition string, subscriptions ...string) Option {
	return schemaTopic(name, encoding, &pb.Schema{Type: pb.Schema_PROTOCOL_BUFFER, Definition: definition}, subscriptions)
}

func schemaTopic(name string, encoding Encoding, schema *pb.Schema, subscriptions []string) Option {
	return func(c *config) {
		c.resources = append(c.resources, func(s *Server) error { return s.createSchemaTopic(name, encoding, schema) })
		Topic(name, subscriptions...)(c)
	}
}

func (s *Server) createSchemaTopic(name string, encoding Encoding, schema *pb.Schema) error {
	ctx := context.Background()
	project, id, _ := strings.Cut(s.Topic(name), "/topics/")
	err := s.front.Do(ctx, broker.CreateSchema, &pb.CreateSchemaRequest{Parent: project, SchemaId: id, Schema: schema}, nil)
	if err == nil {
		settings := &pb.SchemaSettings{Schema: s.Schema(name), Encoding: pb.Encoding(encoding)}
		err = s.front.Do(ctx, broker.CreateTopic, &pb.Topic{Name: s.Topic(name), SchemaSettings: settings}, nil)
	}
	if err != nil {
		return fmt.Errorf("create topic %q with a schema: %w", name, err)
	}
	return nil
}

// Schema returns the full name of a schema, or of the one that [AvroTopic] or
// [ProtoTopic] made for the topic of that name.
func (*Server) Schema(name string) string {
	return strings.Replace(fullName("schemas", name), "/topics/", "/schemas/", 1)
}

// CommitSchema adds a revision to a schema, and returns its ID. From then on, a
// message is stamped with the newest revision that it fits.
func (s *Server) CommitSchema(name, definition string) (revisionID string, err error) {
	ctx := context.Background()
	var schema pb.Schema
	err = s.front.Do(ctx, broker.GetSchema, &pb.GetSchemaRequest{Name: s.Schema(name)}, &schema)
	if err == nil {
		next := &pb.Schema{Name: schema.Name, Type: schema.Type, Definition: definition}
		err = s.front.Do(ctx, broker.CommitSchema, &pb.CommitSchemaRequest{Name: schema.Name, Schema: next}, &schema)
	}
	if err != nil {
		return "", fmt.Errorf("commit a revision of schema %q: %w", name, err)
	}
	return schema.RevisionId, nil
}
