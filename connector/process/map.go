// Package process calls a function for each message: many at once, again after
// an error, and so that one bad or slow message does not hold up the rest.
//
// [Map] is the transform. A [Lookup] gives it, or any DoFn, a table that refreshes.
package process

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/message/calls"
)

// ErrSkip, returned by the function, filters its message out: it gives neither a
// value nor a failure, and is acked.
var ErrSkip = calls.ErrSkip

// Permanent marks err as the message's own fault, and so not worth retrying. The
// message fails at once, however many others do. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &calls.PermanentError{Err: err}
}

// Map calls fn for each [connector.Message], many at once. Those of one ordering
// key are called one at a time, and come out in order. Each result has its
// message's time and windows.
//
// After an error or a panic the message is tried again. If it keeps failing
// while others succeed, it goes to failures, a PCollection<connector.Failure>
// that sink.WriteDeadLetters takes. If no transform reads that, the first such
// message fails the job. When nearly every call fails, Map takes it for an
// outage: it slows down, and keeps the messages until calls succeed again.
//
// fn must be safe for concurrent use, and should return when its context ends,
// as it does at the [Timeout] and halfway through a stop's budget. Any function
// will do where the workers are in this process, as on Prism. For workers in
// another process it must be a top-level one, registered with
// beam.RegisterFunction; [MapWith] takes configuration there.
//
// Map panics if an argument or an option is wrong.
func Map[T any](s beam.Scope, fn func(context.Context, connector.Message) (T, error),
	messages beam.PCollection, options ...Option,
) (values, failures beam.PCollection) {
	c, err := calleeOfFunc(fn)
	return apply[T](s, "process.Map", c, err, messages, options)
}

// A Caller is a function for [MapWith] that has configuration or a client.
//
// It is a pointer to a struct, whose exported fields travel to workers as JSON,
// like a DoFn's. Each worker makes one copy for all its calls, and uses these
// methods if it has them:
//
//	Setup(context.Context) error // before the first call
//	Close() error                // after the last, within the stop's budget
type Caller[T any] interface {
	Call(context.Context, connector.Message) (T, error)
}

// MapWith is [Map] for a [Caller]. For workers in another process, register its
// type with beam.RegisterType.
func MapWith[T any](s beam.Scope, caller Caller[T], messages beam.PCollection, options ...Option) (values, failures beam.PCollection) {
	c, err := calleeOfCaller(caller)
	return apply[T](s, "process.MapWith", c, err, messages, options)
}

func apply[T any](s beam.Scope, transform string, c callee, calleeErr error, messages beam.PCollection, options []Option) (values, failures beam.PCollection) {
	config, optionErr := newConfig(c.Ref.Label, options)
	for _, err := range []error{calleeErr, optionErr, checkInput(messages), coders.Check(reflect.TypeFor[T]())} {
		if err != nil {
			panic(fmt.Sprintf("%s: %v", transform, err))
		}
	}
	return beam.ParDo2(s.Scope(transform), &mapFn{Key: worker.NewKey(), Callee: c, Config: config}, messages,
		beam.TypeDefinition{Var: beam.XType, T: reflect.TypeFor[T]()},
		beam.TypeDefinition{Var: beam.YType, T: reflect.TypeFor[connector.Failure]()})
}

func checkInput(messages beam.PCollection) error {
	if !messages.IsValid() {
		return errors.New("the PCollection is not valid")
	}
	if got := messages.Type().Type(); got != reflect.TypeFor[connector.Message]() {
		return fmt.Errorf("the elements are %v, not connector.Message", messages.Type())
	}
	return nil
}
