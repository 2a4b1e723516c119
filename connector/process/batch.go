package process

import (
	"context"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

// MapBatch is [Map] for a function that takes many elements at once, such as a write to a
// database. A batch starts when it has [BatchSize] elements, or after 50 ms. It may mix
// windows. fn returns no results, or one for each element in their order.
//
// A batch that fails is halved until the elements at fault stand alone, and only those go to
// failures. That begins at once for a [Permanent] error, and for any other when another call
// has succeeded, so an outage halves nothing. fn may so get an element again that
// it has written: write each batch in one transaction, or by an upsert.
//
// The elements of one ordering key of an ordered subscription are in order within a
// batch, and in one batch at a time.
func MapBatch[T, In any](s beam.Scope, fn func(context.Context, []In) ([]T, error), in beam.PCollection, options ...Option) (values, failures beam.PCollection) {
	c, err := calleeOfFunc(fn, batchFunc[T, In](fn))
	return apply[T, In](s, "process.MapBatch", &mapFn{Callee: c, Batches: true}, err, in, options)
}

// MapBatchWith is [MapBatch] for a function that has configuration or a client. caller is as for [MapWith].
func MapBatchWith[T, In any](s beam.Scope, caller interface {
	Call(context.Context, []In) ([]T, error)
}, in beam.PCollection, options ...Option,
) (values, failures beam.PCollection) {
	c, err := calleeOfCaller(caller)
	return apply[T, In](s, "process.MapBatchWith", &mapFn{Callee: c, Batches: true}, err, in, options)
}
