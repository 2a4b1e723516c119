package sink

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
)

// EncodeJSON publishes each element as encoding/json writes it. Of a
// [connector.Decoded] it publishes the value, with the attributes and the key.
func EncodeJSON() Option { return encodeAs(encoding{Option: jsonOption}) }

// EncodeProto publishes each element, a [proto.Message], in its topic's encoding.
// An element that does not fit the topic's schema is a [connector.Failure] that
// names the field. It writes the binary form if the topic has no schema, or if it
// may not be asked and [Schema] is not given. It takes a [connector.Decoded] as
// [EncodeJSON] does.
func EncodeProto() Option { return encodeAs(encoding{Option: protoOption}) }

// Encode publishes the message that fn makes of each element. An error or a
// panic in fn is that element's fault, and never retried; the message returned
// with an error, if any, goes into the [connector.Failure].
//
// Workers find fn by name, so it must be a top-level function, registered in an
// init function with Beam's register.Function1x2.
func Encode[T any](fn func(T) (connector.Message, error)) Option {
	encoded, err := coders.Func(fn)
	if err != nil {
		return func(c *config) { c.require(false, funcOption, "%v", err) }
	}
	return encodeAs(encoding{Option: funcOption, Func: encoded})
}

const (
	jsonOption  = "EncodeJSON"
	protoOption = "EncodeProto"
	avroOption  = "EncodeAvro"
	funcOption  = "Encode"
)

// encoding is how an element becomes a message. The zero value takes it as it is.
type encoding struct {
	Option string
	Func   *beam.EncodedFunc `json:",omitempty"`
}

func encodeAs(e encoding) Option {
	return messagesOnly(e.Option, func(c *config) {
		c.require(c.Encoding.Option == "", e.Option, "sink.%s was given too", c.Encoding.Option)
		c.Encoding = e
	})
}

func (e encoding) accepts(t reflect.Type) error {
	switch {
	case t == typex.KVType || t == typex.CoGBKType:
		return errors.New("the elements are keyed: make messages of them in a ParDo, or drop the keys")
	case e.Option == "" && t == failureType:
		return errors.New("the elements are connector.Failure: use sink.WriteDeadLetters")
	case e.Option == "" && t != messageType && t != reflectx.ByteSlice && t != reflectx.String:
		return fmt.Errorf("the elements are %v, not connector.Message, []byte or string: add sink.EncodeJSON, sink.EncodeAvro, sink.EncodeProto or sink.Encode", t)
	case e.Option == protoOption && !coders.ValueType(t).Implements(reflect.TypeFor[proto.Message]()):
		return fmt.Errorf("sink.EncodeProto: the elements are %v, which is not a proto.Message", t)
	case e.Option == funcOption && !t.AssignableTo(e.Func.Fn.Type().In(0)):
		return fmt.Errorf("sink.Encode: the elements are %v, and %s takes %v", t, e.Func.Fn.Name(), e.Func.Fn.Type().In(0))
	}
	return nil
}

// encoder returns the encoding as a function.
// An error of that is the element's fault, unless it is a *registry.FetchError.
func (c *config) encoder() (func(context.Context, beam.T) (connector.Message, error), error) {
	given, err := c.givenSchema()
	e, encode, bySchema := c.Encoding, c.Encoding.valueEncoder(), &schemaEncoder{config: c, given: given}
	return func(ctx context.Context, element beam.T) (m connector.Message, err error) {
		value, kept := coders.Split(element)
		defer recovered.Into(&err, kept.ID)
		if e.Option == "" || e.Option == funcOption {
			return encode(element)
		}
		m, m.Data = kept, nil // Set first, so that a panic's failure has it too.
		if e.schemaKind() != "" {
			m.Data, err = bySchema.encode(ctx, value, m.Topic)
			return m, err
		}
		encoded, err := encode(value)
		m.Data = encoded.Data
		return m, err
	}, err
}

// valueEncoder knows nothing of [connector.Decoded], or of schemas.
func (e encoding) valueEncoder() func(beam.T) (connector.Message, error) {
	switch e.Option {
	case jsonOption:
		return func(element beam.T) (connector.Message, error) {
			data, err := coders.MarshalJSON(element)
			return connector.Message{Data: data}, err
		}
	case funcOption:
		fn := reflectx.ToFunc1x2(e.Func.Fn)
		return func(element beam.T) (connector.Message, error) {
			m, failure := fn.Call1x2(element)
			err, _ := failure.(error)
			return m.(connector.Message), err
		}
	default:
		return asItIs
	}
}

func asItIs(element beam.T) (connector.Message, error) {
	switch element := element.(type) {
	case []byte:
		return connector.Message{Data: element}, nil
	case string:
		return connector.Message{Data: []byte(element)}, nil
	default:
		return element.(connector.Message), nil
	}
}

// unencodable keeps what there is of an element. It names no topic, so that
// this is never redriven as if it were the message.
func unencodable(element beam.T, partial connector.Message, err error) connector.Failure {
	if len(partial.Data) == 0 {
		partial.Data = fmt.Appendf(nil, "%+v", element)
	}
	partial.Topic = ""
	return connector.Failure{Message: partial, Reason: connector.Unencodable, Detail: fmt.Sprintf("%T: %v", element, err)}
}
