package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// callee is the user's function or Caller, in the form that travels to workers.
type callee struct {
	Ref coders.Ref
	// Fields is the JSON of a Caller, and empty for a function.
	Fields string
	// Parameter describes the type that a function takes.
	Parameter string
}

func calleeOfFunc[T, In any](fn func(context.Context, In) (T, error), typed interface{ untyped() function }) (callee, error) {
	if fn == nil {
		return callee{}, errors.New("the function is nil")
	}
	parameter, _ := graphx.EncodeType(reflect.TypeFor[In]()) // Only a worker in another process needs it.
	return callee{Ref: coders.RefTo(typed), Parameter: parameter}, nil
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

// A function takes some elements, and returns no results or one for each.
type function func(ctx context.Context, elements []any) ([]any, error)

// open returns the function to call on this worker, and what to close afterwards, if anything.
func (c callee) open(ctx context.Context, batches bool) (function, io.Closer, error) {
	transform := "process.Map"
	if batches {
		transform += "Batch"
	}
	if c.Fields == "" {
		parameter, err := graphx.DecodeType(c.Parameter)
		if err != nil {
			parameter = reflect.TypeFor[connector.Message]() // This process finds the function without the type. Another cannot find it at all.
		}
		fn, err := c.Ref.FindFunc(nil, reflectx.Context, parameter)
		if err != nil {
			return nil, nil, errs.Permanent(fmt.Errorf("%s: %w, or use %[1]sWith", transform, err))
		}
		return untyped(fn, batches), nil, nil
	}
	t, err := c.Ref.FindType()
	if err != nil {
		return nil, nil, errs.Permanent(fmt.Errorf("%sWith: %w", transform, err))
	}
	caller := reflect.New(t)
	if err := json.Unmarshal([]byte(c.Fields), caller.Interface()); err != nil {
		return nil, nil, errs.Permanent(fmt.Errorf("%sWith: cannot read the fields of %v: %w", transform, t, err))
	}
	if s, ok := caller.Interface().(setter); ok {
		if err := s.Setup(ctx); err != nil {
			return nil, nil, fmt.Errorf("%sWith: the Setup of %v: %w", transform, t, err)
		}
	}
	closer, _ := caller.Interface().(io.Closer)
	return untyped(caller.MethodByName("Call").Interface(), batches), closer, nil
}

// singleFunc and batchFunc let a worker in this process call a function without reflection.
type (
	singleFunc[T, In any] func(context.Context, In) (T, error)
	batchFunc[T, In any]  func(context.Context, []In) ([]T, error)
)

func (fn singleFunc[T, In]) untyped() function {
	return func(ctx context.Context, elements []any) ([]any, error) {
		result, err := fn(ctx, elements[0].(In))
		return append(elements[:0], result), err
	}
}

func (fn batchFunc[T, In]) untyped() function {
	return func(ctx context.Context, elements []any) ([]any, error) {
		batch := make([]In, len(elements))
		for i, element := range elements {
			batch[i] = element.(In)
		}
		results, err := fn(ctx, batch)
		elements = elements[:0]
		for _, result := range results {
			elements = append(elements, result)
		}
		return elements, err
	}
}

func untyped(fn any, batches bool) function {
	if typed, ok := fn.(interface{ untyped() function }); ok {
		return typed.untyped()
	}
	v := reflect.ValueOf(fn)
	return func(ctx context.Context, elements []any) ([]any, error) {
		argument := reflect.ValueOf(elements[0])
		if batches {
			argument = reflect.MakeSlice(v.Type().In(1), len(elements), len(elements))
			for i, element := range elements {
				argument.Index(i).Set(reflect.ValueOf(element))
			}
		}
		returned := v.Call([]reflect.Value{reflect.ValueOf(&ctx).Elem(), argument})
		err, _ := returned[1].Interface().(error)
		if elements = elements[:0]; !batches {
			return append(elements, returned[0].Interface()), err
		}
		for _, result := range returned[0].Seq2() {
			elements = append(elements, result.Interface())
		}
		return elements, err
	}
}
