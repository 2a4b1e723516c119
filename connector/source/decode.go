package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"unicode/utf8"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// failedOutput is an outlet, so that the DoFn knows whether failures have a place to go.
type failedOutput func(beam.Y)

func init() {
	register.DoFn4x1[context.Context, connector.Message, func(beam.T), failedOutput, error](&decodeFn{})
	register.Emitter1[beam.T]()
	emitter.Register[failedOutput]()
}

// DecodeJSON decodes each message's data into a T with encoding/json. Register T
// with beam.RegisterType.
//
// failures is a PCollection<connector.Failure> of the messages that could not be
// decoded, each of them whole; sink.WriteDeadLetters takes it. If no transform
// reads it, the first such message fails the job.
func DecodeJSON[T any](s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
	return decode[T](s, "source.DecodeJSON", &decodeFn{Format: jsonFormat}, messages)
}

// DecodeProto decodes each message's data into a T, a pointer to a generated
// type. It reads protobuf's JSON form if the attribute googclient_schemaencoding,
// which a topic with a schema sets, says JSON, and the binary form otherwise.
// Its failures are as those of [DecodeJSON].
func DecodeProto[T proto.Message](s beam.Scope, messages beam.PCollection) (values, failures beam.PCollection) {
	if reflect.TypeFor[T]().Kind() != reflect.Pointer {
		panic(fmt.Sprintf("source.DecodeProto: %v is not a pointer to a generated message type", reflect.TypeFor[T]()))
	}
	return decode[T](s, "source.DecodeProto", &decodeFn{Format: protoFormat}, messages)
}

// Decode decodes each message with fn. An error from fn is that message's fault,
// and goes to failures as for [DecodeJSON].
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
	fn.Type = beam.EncodedType{T: reflect.TypeFor[T]()}
	return beam.ParDo2(s.Scope(transform), fn, messages,
		beam.TypeDefinition{Var: beam.TType, T: fn.Type.T},
		beam.TypeDefinition{Var: beam.YType, T: reflect.TypeFor[connector.Failure]()})
}

const (
	jsonFormat  = "json"
	protoFormat = "proto"
)

// decodeFn is not generic, since each instance would have to be registered.
type decodeFn struct {
	Format string
	Func   *beam.EncodedFunc `json:",omitempty"`
	Type   beam.EncodedType

	decode func(connector.Message) (beam.T, error)
	probe  emitter.Probe
}

func (fn *decodeFn) Setup() {
	switch fn.Format {
	case jsonFormat:
		fn.decode = fn.fromJSON
	case protoFormat:
		fn.decode = fn.fromProto
	default:
		user := reflectx.ToFunc1x2(fn.Func.Fn)
		fn.decode = func(m connector.Message) (beam.T, error) {
			if fn.probe.IsRead {
				// A failure must hold the message as it came, whatever the function does to it.
				m.Data, m.Attributes = bytes.Clone(m.Data), maps.Clone(m.Attributes)
			}
			value, failure := user.Call1x2(m)
			err, _ := failure.(error)
			return value, err
		}
	}
}

var undecodableCount = beam.NewCounter("beampubsub", "source_messages_undecodable")

func (fn *decodeFn) ProcessElement(ctx context.Context, m connector.Message, emit func(beam.T), failed failedOutput) error {
	failed(&fn.probe)
	value, err := fn.decode(m)
	if err == nil {
		emit(value)
		return nil
	}
	undecodableCount.Inc(ctx, 1)
	metrics.ForSource(subscriptionBeingRead(ctx)).Undecodable.Inc()
	if !fn.probe.IsRead {
		return worker.Fail(errs.Permanent(fmt.Errorf("message %q is not a valid %v (%.300q): to go on past such messages, give the decode's second output to sink.WriteDeadLetters", m.ID, fn.Type.T, err.Error())))
	}
	out := emitter.Placed{At: &fn.probe.Current, Element: connector.Failure{Message: m, Reason: connector.Undecodable, Detail: fmt.Sprintf("%v: %v", fn.Type.T, err)}}
	failed(&out)
	return out.Err
}

var byteOrderMark = []byte("\uFEFF")

func (fn *decodeFn) fromJSON(m connector.Message) (beam.T, error) {
	data := bytes.TrimSpace(bytes.TrimPrefix(m.Data, byteOrderMark))
	// encoding/json would silently replace the bytes, and make a zero value of null.
	switch {
	case !utf8.Valid(data):
		return nil, errors.New("the data is not UTF-8")
	case string(data) == "null":
		return nil, errors.New("the data is null")
	}
	value := reflect.New(fn.Type.T)
	err := json.Unmarshal(data, value.Interface())
	return value.Elem().Interface(), err
}

func (fn *decodeFn) fromProto(m connector.Message) (beam.T, error) {
	value := reflect.New(fn.Type.T.Elem()).Interface().(proto.Message)
	if m.Attributes["googclient_schemaencoding"] == "JSON" {
		// A later revision of the schema may have more fields, as in the binary form.
		return value, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(m.Data, value)
	}
	return value, proto.Unmarshal(m.Data, value)
}

// subscriptionBeingRead is known only to a decode that runs in the source's bundle.
func subscriptionBeingRead(ctx context.Context) string {
	if b := worker.BundleOf(ctx); b != nil && b.Subscription != "" {
		return b.Subscription
	}
	return "unknown"
}
