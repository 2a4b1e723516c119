package sink

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/encode"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
)

// EncodeJSON publishes each element as encoding/json writes it. Of a
// [connector.Decoded] it publishes the value, with the attributes and the key.
func EncodeJSON() Option { return encodeAs(encode.JSON, nil) }

// EncodeProto publishes each element, a [proto.Message], in its topic's encoding.
// An element that does not fit the topic's schema is a [connector.Failure] that
// names the field. It writes the binary form if the topic has no schema, or if it
// may not be asked and [Schema] is not given. It takes a [connector.Decoded] as
// [EncodeJSON] does.
func EncodeProto() Option { return encodeAs(protoOption, nil) }

// Encode publishes the message that fn makes of each element. An error or a
// panic in fn is that element's fault, and never retried; the message returned
// with an error, if any, goes into the [connector.Failure].
//
// Workers find fn by name, so it must be a top-level function, registered in an
// init function with Beam's register.Function1x2.
func Encode[T any](fn func(T) (connector.Message, error)) Option {
	encoded, err := coders.Func(fn)
	if err != nil {
		return func(c *config) { c.require(false, encode.Func, "%v", err) }
	}
	return encodeAs(encode.Func, encoded)
}

const (
	protoOption = "EncodeProto"
	avroOption  = "EncodeAvro"
)

// encoding adds the options that write by a schema.
type encoding struct{ encode.Encoding }

func encodeAs(option string, fn *beam.EncodedFunc) Option {
	return messagesOnly(option, func(c *config) {
		c.require(c.Encoding.Option == "", option, "sink.%s was given too", c.Encoding.Option)
		c.Encoding.Option, c.Encoding.Func = option, fn
	})
}

func (e encoding) accepts(t reflect.Type) error {
	switch err := e.Check(t); {
	case err != nil:
		return err
	case e.Option == "" && t == failureType:
		return errors.New("the elements are connector.Failure: use sink.WriteDeadLetters")
	case e.Option == "" && t != messageType && t != reflectx.ByteSlice && t != reflectx.String:
		return fmt.Errorf("the elements are %v, not connector.Message, []byte or string: add sink.EncodeJSON, sink.EncodeAvro, sink.EncodeProto or sink.Encode", t)
	case e.Option == protoOption && !coders.ValueType(t).Implements(reflect.TypeFor[proto.Message]()):
		return fmt.Errorf("sink.EncodeProto: the elements are %v, which is not a proto.Message", t)
	}
	return nil
}

// encoder returns the function that encodes an element. An error from that
// function is the element's fault, unless it is a *registry.FetchError.
func (c *config) encoder() (func(context.Context, beam.T) (connector.Message, error), error) {
	given, err := c.givenSchema()
	e, plain, bySchema := c.Encoding, c.Encoding.Encoder(), &schemaEncoder{config: c, given: given}
	return func(ctx context.Context, element beam.T) (m connector.Message, err error) {
		value, m := coders.Split(element)
		m.Data = nil
		switch e.Option {
		case avroOption, protoOption:
			defer recovered.Into(&err, m.ID)
			m.Data, err = bySchema.encode(ctx, value, m.Topic)
			return m, err
		case encode.JSON:
			encoded, err := plain(value, m.ID)
			m.Data = encoded.Data
			return m, err
		}
		return plain(element, m.ID)
	}, err
}

// unencodable returns the Failure for an element that could not be encoded,
// with as much of it as there is. The Failure names no topic, so that a redrive
// never publishes it as if it were the message.
func unencodable(element beam.T, partial connector.Message, err error) connector.Failure {
	if len(partial.Data) == 0 {
		partial.Data = fmt.Appendf(nil, "%+v", element)
	}
	partial.Topic = ""
	return connector.Failure{Message: partial, Reason: connector.Unencodable, Detail: fmt.Sprintf("%T: %v", element, err)}
}
