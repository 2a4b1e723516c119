package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"unicode/utf8"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/dofn"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/registry"
	"github.com/beampubsub/beampubsub/internal/message/bom"
	"github.com/beampubsub/beampubsub/internal/message/fastjson"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
	"github.com/beampubsub/beampubsub/internal/message/schema"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// failedOutput is served by package emitter, so that the DoFn can ask whether
// any transform reads the failures.
type failedOutput func(beam.Y)

func init() {
	dofn.Register(func(fn *decodeFn) func(context.Context, connector.Message, func(beam.T), failedOutput) error {
		return fn.ProcessElement
	}, register.Function4x1)
	register.Emitter1[beam.T]()
	emitter.Register[failedOutput]()
}

// DecodeJSON decodes each message's data into a T as encoding/json does. Register T
// with beam.RegisterType. To keep each message's attributes, ordering key and ID
// with its value, make T a [connector.Decoded].
//
// failures is a PCollection<connector.Failure> of the messages that could not be
// decoded, each of them whole; sink.WriteDeadLetters takes it. If no transform
// reads it, the first such message fails the job.
func DecodeJSON[T any](s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
	return decode[T](s, "source.DecodeJSON", &decodeFn{Format: jsonFormat}, messages)
}

// DecodeProto decodes each message's data into a T, a pointer to a generated
// type or a [connector.Decoded] of one.
// It reads protobuf's JSON form if the attribute googclient_schemaencoding,
// which a topic with a schema sets, says JSON, and the binary form otherwise.
// Its failures are as those of [DecodeJSON].
func DecodeProto[T any](s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
	if t := coders.ValueType(reflect.TypeFor[T]()); t.Kind() != reflect.Pointer || !t.Implements(reflect.TypeFor[proto.Message]()) {
		panic(fmt.Sprintf("source.DecodeProto: %v is not a pointer to a generated message type", t))
	}
	return decode[T](s, "source.DecodeProto", &decodeFn{Format: protoFormat}, messages)
}

// Decode decodes each message with fn. An error or a panic in fn is that
// message's fault, and goes to failures as for [DecodeJSON].
//
// Workers find fn by name, so it must be a top-level function, registered in an
// init function with Beam's register.Function1x2.
func Decode[T any](s beam.Scope, fn func(connector.Message) (T, error), messages beam.PCollection) (values, failures beam.PCollection) {
	encoded, err := coders.Func(fn)
	if err != nil {
		panic(fmt.Sprintf("source.Decode: %v", err))
	}
	return decode[T](s, "source.Decode", &decodeFn{Func: encoded}, messages)
}

func decode[T any](s beam.Scope, transform string, fn *decodeFn, messages beam.PCollection) (values, failures beam.PCollection) {
	if got := messages.Type().Type(); got != reflect.TypeFor[connector.Message]() {
		panic(fmt.Sprintf("%s: the elements are %v, not connector.Message", transform, got))
	}
	if err := coders.Check(reflect.TypeFor[T]()); err != nil {
		panic(fmt.Sprintf("%s: %v", transform, err))
	}
	fn.Type = beam.EncodedType{T: reflect.TypeFor[T]()}
	return beam.ParDo2(s.Scope(transform), fn, messages,
		beam.TypeDefinition{Var: beam.TType, T: fn.Type.T},
		beam.TypeDefinition{Var: beam.YType, T: reflect.TypeFor[connector.Failure]()})
}

const (
	jsonFormat  = "json"
	protoFormat = "proto"
	avroFormat  = "avro"
)

// decodeFn is not generic, since each instance would have to be registered.
type decodeFn struct {
	Format string
	Func   *beam.EncodedFunc `json:",omitempty"`
	Avro   *avroConfig       `json:",omitempty"`
	Type   beam.EncodedType

	// value is the type that decode makes: Type, or what a connector.Decoded holds.
	value  reflect.Type
	decode func(context.Context, connector.Message) (beam.T, error)
	probe  emitter.Probe

	unmarshalJSON func(data []byte, target any) error
}

func (fn *decodeFn) Setup() (err error) {
	fn.value = coders.ValueType(fn.Type.T)
	switch fn.Format {
	case jsonFormat:
		fn.decode, fn.unmarshalJSON = fn.fromJSON, fastjson.For(fn.value)
	case protoFormat:
		fn.decode = fn.fromProto
	case avroFormat:
		fn.decode, err = fn.Avro.decoder(fn.value)
	default:
		fn.value = fn.Type.T // The user's function returns the whole element, even a connector.Decoded.
		user := reflectx.ToFunc1x2(fn.Func.Fn)
		fn.decode = func(_ context.Context, m connector.Message) (beam.T, error) {
			if fn.probe.IsRead {
				// A failure must hold the message as it came, whatever the function does to it.
				m.Data, m.Attributes = bytes.Clone(m.Data), maps.Clone(m.Attributes)
			}
			value, failure := user.Call1x2(m)
			err, _ := failure.(error)
			return value, err
		}
	}
	return err
}

var undecodableCount = beam.NewCounter("beampubsub", "source_messages_undecodable")

func (fn *decodeFn) ProcessElement(ctx context.Context, m connector.Message, emit func(beam.T), failed failedOutput) error {
	failed(&fn.probe)
	value, err := fn.elementOf(ctx, m)
	if err == nil {
		emit(value)
		return nil
	}
	if _, failedFetch := errors.AsType[*registry.FetchError](err); failedFetch {
		return worker.Fail(err)
	}
	undecodableCount.Inc(ctx, 1)
	metrics.ForSource(subscriptionBeingRead(ctx)).Undecodable.Inc()
	if !fn.probe.IsRead {
		return worker.Fail(errs.Permanent(fmt.Errorf("message %q is not a valid %v (%.300q): to go on past such messages, give the decode's second output to sink.WriteDeadLetters", m.ID, fn.value, err.Error())))
	}
	out := emitter.Placed{At: &fn.probe.Current, Element: connector.Failure{Message: m, Reason: connector.Undecodable, Detail: fmt.Sprintf("%v: %v", fn.value, err)}}
	failed(&out)
	return out.Err
}

func (fn *decodeFn) elementOf(ctx context.Context, m connector.Message) (element beam.T, err error) {
	defer recovered.Into(&err, m.ID)
	if element, err = fn.decode(ctx, m); err == nil && fn.value != fn.Type.T {
		element = coders.Join(fn.Type.T, element, m)
	}
	return element, err
}

func (fn *decodeFn) fromJSON(_ context.Context, m connector.Message) (beam.T, error) {
	data := bytes.TrimSpace(bom.Trim(m.Data))
	// encoding/json would silently replace bytes that are not UTF-8, and decode
	// null as a zero value.
	switch {
	case !utf8.Valid(data):
		return nil, errors.New("the data is not UTF-8")
	case string(data) == "null":
		return nil, errors.New("the data is null")
	}
	value := reflect.New(fn.value)
	err := fn.unmarshalJSON(data, value.Interface())
	return value.Elem().Interface(), err
}

func (fn *decodeFn) fromProto(_ context.Context, m connector.Message) (beam.T, error) {
	value := reflect.New(fn.value.Elem()).Interface().(proto.Message)
	if _, encoding := schema.Named(m.Attributes); encoding == connector.JSONEncoding {
		return value, schema.UnmarshalProtoJSON(m.Data, value)
	}
	return value, proto.Unmarshal(m.Data, value)
}

// subscriptionBeingRead returns the subscription for a decode's metrics. Only a
// decode that runs in the source's bundle knows it.
func subscriptionBeingRead(ctx context.Context) string {
	if b := worker.BundleOf(ctx); b != nil && b.Subscription != "" {
		return b.Subscription
	}
	return "unknown"
}
