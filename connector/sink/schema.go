package sink

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	"github.com/beampubsub/beampubsub/residue"
)

// EncodeAvro publishes each element by its topic's Avro schema, in the topic's
// encoding. Tag each field of the element with its name in the schema, as in
// `avro:"order_id"`. A field that the element lacks is written as its default. An
// element that does not fit is a [connector.Failure] that names the field.
//
// Asking the topic needs roles/pubsub.viewer on it and on its schema, unless
// [Schema] is given. EncodeAvro takes a [connector.Decoded] as [EncodeJSON] does.
func EncodeAvro() Option { return encodeAs(avroOption, nil) }

// Schema gives [EncodeAvro] or [EncodeProto] the topic's schema and encoding, so
// that the topic is not asked. For protobuf the encoding is enough.
func Schema(given connector.Schema) Option {
	return messagesOnly("Schema", func(c *config) {
		c.require(c.Schema == nil, "Schema", "it was given twice, and a sink writes by one revision")
		c.Schema = &given
	})
}

// schemaKind is the kind of schema that e writes by, if any.
func (e encoding) schemaKind() schema.Kind {
	switch e.Option {
	case avroOption:
		return schema.Avro
	case protoOption:
		return schema.Protobuf
	}
	return ""
}

// givenSchema parses the Schema option, and is nil without it.
func (c *config) givenSchema() (*schema.Bound, error) {
	switch kind := c.Encoding.schemaKind(); {
	case c.Schema == nil:
		return nil, nil
	case kind == "":
		return nil, errors.New("it needs sink.EncodeAvro or sink.EncodeProto")
	case kind == schema.Protobuf && c.Schema.Definition == "":
		return &schema.Bound{Encoding: c.Schema.Encoding}, schema.CheckEncoding(c.Schema.Encoding)
	}
	given, err := schema.ParseGiven(*c.Schema)
	if err == nil && given.Kind() != c.Encoding.schemaKind() {
		err = fmt.Errorf("the definition is %s, which sink.%s does not write", given.Kind(), c.Encoding.Option)
	}
	return &given, err
}

// openSchemaClient returns the worker's one schema client for this transform.
func (c *config) openSchemaClient(ctx context.Context) (*registry.Client, error) {
	return worker.Open(ctx, c.Key+"/schemas", residue.SchemaClient, c.Publisher.Resource(), func() (*registry.Client, error) {
		return registry.Open(c.Publisher.Connection, cmp.Or(c.Publisher.DeliveryTimeout, publisher.DefaultDeliveryTimeout))
	})
}

// schemaEncoder encodes the values of one copy of the DoFn by their topics' schemas.
type schemaEncoder struct {
	config *config
	given  *schema.Bound
	client *registry.Client
	latest *registry.Writing // Of the topic of the last value.
}

// encode returns the data for a value that goes to topic, or with none to the
// sink's own. An error is the value's fault, unless it is a *registry.FetchError.
func (e *schemaEncoder) encode(ctx context.Context, value any, topic string) ([]byte, error) {
	if e.given != nil {
		return encodeBy(*e.given, value)
	}
	wanted, err := e.ask(ctx, cmp.Or(topic, e.config.Publisher.Topic), reflect.TypeOf(value))
	if err != nil {
		return whole(value), err
	}
	data, err := encodeBy(wanted.Bound, value)
	if err == nil {
		err = wanted.CheckStamp(data)
	}
	return data, err
}

func encodeBy(bound schema.Bound, value any) ([]byte, error) {
	if bound.Schema == nil {
		return schema.MarshalProto(value.(proto.Message), bound.Encoding)
	}
	data, err := bound.Encoder(reflect.TypeOf(value)).Encode(value, bound.Encoding)
	if err != nil {
		return whole(value), err
	}
	return data, nil
}

func (e *schemaEncoder) ask(ctx context.Context, topic string, t reflect.Type) (_ *registry.Wanted, err error) {
	kind := e.config.Encoding.schemaKind()
	if e.latest == nil || e.latest.Topic != topic {
		if _, err := names.Topic("", topic); err != nil && kind == schema.Protobuf {
			return &registry.Wanted{}, nil // The publisher reports the name.
		} else if err != nil {
			return nil, err
		}
		if e.client == nil {
			if e.client, err = e.config.openSchemaClient(ctx); err != nil {
				return nil, &registry.FetchError{Err: err}
			}
		}
		e.latest = e.client.Writing(topic, func(s *schema.Schema) bool { return s.Kind() != kind || s.Encoder(t).HasEveryField })
	}
	wanted, err := e.latest.Wanted(ctx)
	if err != nil {
		return nil, &registry.FetchError{Err: err}
	}
	if err = e.config.Encoding.canWrite(topic, wanted); err == nil {
		return wanted, nil
	}
	// If a message chose a topic that has no suitable schema, only that message
	// fails.
	if topic != e.config.Publisher.Topic && !wanted.Unasked {
		return nil, err
	}
	return nil, &registry.FetchError{Err: err}
}

// canWrite returns a Permanent error if e cannot write what a topic wants.
func (e encoding) canWrite(topic string, wanted *registry.Wanted) error {
	switch kind := e.schemaKind(); {
	case wanted.Schema != nil && wanted.Kind() != kind:
		return errs.Permanent(fmt.Errorf("sink.%s cannot write to %s, whose schema is %s", e.Option, topic, wanted.Kind()))
	case wanted.Schema == nil && kind == schema.Avro:
		return fmt.Errorf("sink.EncodeAvro: %w; or give the schema with sink.Schema", wanted.Unknown)
	}
	return nil
}

// checkSchema reports a missing schema or permission before any element comes.
// It ignores an outage, which encoding an element will wait for.
func (c *config) checkSchema(ctx context.Context) error {
	if c.Encoding.Option != avroOption || c.Schema != nil || c.Publisher.Topic == "" {
		return nil
	}
	client, err := c.openSchemaClient(ctx)
	if err != nil {
		return err
	}
	return untilDrain(ctx, func(ctx context.Context) error {
		wanted, err := (&registry.Writing{Client: client, Topic: c.Publisher.Topic}).Wanted(ctx)
		if err != nil {
			return nil
		}
		return c.Encoding.canWrite(c.Publisher.Topic, wanted)
	})
}

// whole returns a value as JSON, for its Failure: fmt would print only the
// address in an optional field. It returns nil for a protobuf, which prints
// itself, and for a value that JSON cannot hold.
func whole(value any) []byte {
	if _, printsItself := value.(proto.Message); printsItself {
		return nil
	}
	data, _ := json.Marshal(value)
	return data
}
