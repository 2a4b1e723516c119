package worker

import (
	"reflect"
	"sync"
)

// A slot is where one value is kept. Its type is a part of it, so two kinds of
// state never meet under one name, and what is found has the type that is asked for.
type slot struct {
	reflect.Type
	name string
}

func slotOf[T any](name string) slot { return slot{reflect.TypeFor[T](), name} }

type store struct{ values sync.Map }

func load[T any](s *store, name string, create func() *T) *T {
	value, ok := s.values.Load(slotOf[T](name))
	if !ok {
		value, _ = s.values.LoadOrStore(slotOf[T](name), create())
	}
	return value.(*T)
}

func zero[T any]() *T { return new(T) }

// Shared returns the worker's one T of a name, which starts as the zero value. It
// is for state that every copy of a DoFn must see, and that needs no closing.
func Shared[T any](b *Bundle, name string) *T { return SharedBy(b, name, zero[T]) }

// SharedBy is [Shared] for a value that create makes, without blocking.
func SharedBy[T any](b *Bundle, name string, create func() *T) *T {
	return load(&b.worker.shared, name, create)
}

// Local is [Shared] within one bundle. It lets fused steps pass something that their elements do not carry.
func Local[T any](b *Bundle, name string) *T { return load(&b.locals, name, zero[T]) }

// Lasted is [Shared] among the attempts of a job in this process.
func Lasted[T any](b *Bundle, name string) *T {
	return load(&b.worker.job.lasting.values, name, zero[T])
}
