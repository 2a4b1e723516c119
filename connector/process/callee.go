package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// callee is the user's function or Caller, in the form that travels to workers.
type callee struct {
	Ref coders.Ref
	// Fields is the JSON of a Caller, and empty for a function.
	Fields string
}

func calleeOfFunc[T any](fn func(context.Context, connector.Message) (T, error)) (callee, error) {
	if fn == nil {
		return callee{}, errors.New("the function is nil")
	}
	return callee{Ref: coders.RefTo(typedFunc[T](fn))}, nil
}

func calleeOfCaller(caller any) (callee, error) {
	v := reflect.ValueOf(caller)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct {
		return callee{}, fmt.Errorf("the caller is a %T, and must be a pointer to a struct that is not nil", caller)
	}
	_, setsUp := caller.(setter)
	_, closes := caller.(io.Closer)
	switch {
	case !setsUp && v.MethodByName("Setup").IsValid():
		return callee{}, fmt.Errorf("the Setup of %T must be func(context.Context) error", caller)
	case !closes && v.MethodByName("Close").IsValid():
		return callee{}, fmt.Errorf("the Close of %T must be func() error", caller)
	}
	for f, value := range v.Elem().Fields() {
		if !f.IsExported() && !f.Anonymous && !value.IsZero() {
			return callee{}, fmt.Errorf("the field %s of %T is private, so workers would not get its value: export it, or set it in Setup", f.Name, caller)
		}
	}
	fields, err := json.Marshal(caller)
	if err != nil {
		return callee{}, fmt.Errorf("%T cannot travel to workers as JSON (%w): make that field private, and set it in Setup", caller, err)
	}
	return callee{Ref: coders.RefTo(v.Type().Elem()), Fields: string(fields)}, nil
}

type setter interface{ Setup(context.Context) error }

// open returns the function to call on this worker, and what to close afterwards, if anything.
func (c callee) open(ctx context.Context) (calls.Func, io.Closer, error) {
	if c.Fields == "" {
		fn, err := c.Ref.FindFunc(nil, reflectx.Context, reflect.TypeFor[connector.Message]())
		if err != nil {
			return nil, nil, errs.Permanent(fmt.Errorf("process.Map: %w, or use process.MapWith", err))
		}
		return untyped(fn), nil, nil
	}
	t, err := c.Ref.FindType()
	if err != nil {
		return nil, nil, errs.Permanent(fmt.Errorf("process.MapWith: %w", err))
	}
	caller := reflect.New(t)
	if err := json.Unmarshal([]byte(c.Fields), caller.Interface()); err != nil {
		return nil, nil, errs.Permanent(fmt.Errorf("process.MapWith: cannot read the fields of %v: %w", t, err))
	}
	if s, ok := caller.Interface().(setter); ok {
		if err := s.Setup(ctx); err != nil {
			return nil, nil, fmt.Errorf("process.MapWith: the Setup of %v: %w", t, err)
		}
	}
	closer, _ := caller.Interface().(io.Closer)
	return untyped(caller.MethodByName("Call").Interface()), closer, nil
}

// typedFunc lets a worker in this process call a function without reflection.
type typedFunc[T any] func(context.Context, connector.Message) (T, error)

func (fn typedFunc[T]) untyped() calls.Func {
	return func(ctx context.Context, m connector.Message) (any, error) { return fn(ctx, m) }
}

func untyped(fn any) calls.Func {
	if typed, ok := fn.(interface{ untyped() calls.Func }); ok {
		return typed.untyped()
	}
	v := reflect.ValueOf(fn)
	return func(ctx context.Context, m connector.Message) (any, error) {
		results := v.Call([]reflect.Value{reflect.ValueOf(&ctx).Elem(), reflect.ValueOf(m)})
		err, _ := results[1].Interface().(error)
		return results[0].Interface(), err
	}
}

var errNoReturn = errors.New("the function panicked")

// traced gives each try of a call a span, in the call's context.
func traced(tracer *tracing.Tracer, call calls.Func) calls.Func {
	if tracer == nil {
		return call
	}
	return func(ctx context.Context, m connector.Message) (value any, err error) {
		ctx, span := tracer.Process(ctx, &m)
		failure := errNoReturn
		defer func() { tracing.End(span, failure) }()
		value, err = call(ctx, m)
		if failure = err; errors.Is(err, ErrSkip) {
			failure = nil
		}
		return value, err
	}
}
