// Package process calls a function for each message: many at once, again after
// an error, and so that one bad or slow message does not hold up the rest.
//
// [Map] is the transform, and [MapBatch] the same for a function that takes many
// elements at once. A [Lookup] gives either, or any DoFn, a table that refreshes.
package process

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/message/outage"
)

// ErrSkip, returned by the function, filters its message or its batch out: that gives
// neither a value nor a failure, and is acked.
var ErrSkip = calls.ErrSkip

// Permanent marks err as the message's own fault, and so not worth retrying. The
// message fails at once, however many others do. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &calls.PermanentError{Err: err}
}

// Unavailable marks err as the dependency's, such as an HTTP 503. An element then fails only if
// other calls succeed, however few there are. Network errors need no mark. It returns nil for nil.
func Unavailable(err error) error {
	if err == nil {
		return nil
	}
	return &outage.UnavailableError{Err: err}
}

// Map calls fn for each element, many at once. An element is a [connector.Message] or
// any other single value. Those of one ordering key of an ordered subscription are called
// one at a time, and come out in order. Each result has its element's time and windows.
//
// After an error or a panic the element is tried again. If it keeps failing for a
// minute while others succeed, it goes to failures, a PCollection<connector.Failure>
// that sink.WriteDeadLetters takes: a message whole, and another value as its JSON. If
// no transform reads that, the first such element fails the job. When calls are refused
// Map slows down, and when all fail it keeps the elements until one succeeds.
//
// fn must be safe for concurrent use, and should return when its context ends,
// as it does at the [Timeout] and halfway through a stop's budget. It may change a
// message, but not what another value points to, since a retry gets that again. Any
// function will do where the workers are in this process, as on Prism. For workers in
// another process it must be a top-level one, registered with
// beam.RegisterFunction; [MapWith] takes configuration there.
//
// Map panics if an argument or an option is wrong.
func Map[T, In any](s beam.Scope, fn func(context.Context, In) (T, error), in beam.PCollection, options ...Option) (values, failures beam.PCollection) {
	c, err := calleeOfFunc(fn, singleFunc[T, In](fn))
	return apply[T, In](s, "process.Map", &mapFn{Callee: c}, err, in, options)
}

// A Caller is a function of a message, for [MapWith].
type Caller[T any] interface {
	Call(context.Context, connector.Message) (T, error)
}

// MapWith is [Map] for a function that has configuration or a client.
//
// caller is a pointer to a struct, whose exported fields travel to workers as JSON,
// like a DoFn's. For workers in another process, register its type with beam.RegisterType.
// Each worker makes one copy for all its calls, and uses these methods if it has them:
//
//	Setup(context.Context) error // before the first call
//	Close() error                // after the last, within the stop's budget
func MapWith[T, In any](s beam.Scope, caller interface {
	Call(context.Context, In) (T, error)
}, in beam.PCollection, options ...Option,
) (values, failures beam.PCollection) {
	c, err := calleeOfCaller(caller)
	return apply[T, In](s, "process.MapWith", &mapFn{Callee: c}, err, in, options)
}

func apply[T, In any](s beam.Scope, transform string, fn *mapFn, calleeErr error, in beam.PCollection, options []Option) (values, failures beam.PCollection) {
	config, optionErr := newConfig(fn.Callee.Ref.Label, fn.Batches, options)
	for _, err := range []error{calleeErr, optionErr, checkInput(in, reflect.TypeFor[In]()), coders.Check(reflect.TypeFor[T]())} {
		if err != nil {
			panic(fmt.Sprintf("%s: %v", transform, err))
		}
	}
	fn.Key, fn.Config = worker.NewKey(), config
	return beam.ParDo2(s.Scope(transform), fn, in,
		beam.TypeDefinition{Var: beam.XType, T: reflect.TypeFor[T]()},
		beam.TypeDefinition{Var: beam.YType, T: reflect.TypeFor[connector.Failure]()})
}

func checkInput(in beam.PCollection, wanted reflect.Type) error {
	switch {
	case !in.IsValid():
		return errors.New("the PCollection is not valid")
	case typex.IsKV(in.Type()) || typex.IsCoGBK(in.Type()):
		return fmt.Errorf("the elements are keyed, %v: make one value, such as a struct, of each key and what it has in a ParDo before this", in.Type())
	case !in.Type().Type().AssignableTo(wanted) || wanted.Kind() != reflect.Interface && in.Type().Type() != wanted:
		return fmt.Errorf("the elements are %v, not %v", in.Type(), wanted)
	}
	return nil
}
