package worker

import "context"

// Shared returns the one value that the worker has for key, and calls create to
// make it the first time. It is for state that every copy of a DoFn must see and
// that needs no closing. create must not block.
func Shared[T any](ctx context.Context, key string, create func() *T) (*T, error) {
	b := BundleOf(ctx)
	if b == nil {
		return nil, errNoHarness
	}
	value, ok := b.worker.shared.Load(key)
	if !ok {
		value, _ = b.worker.shared.LoadOrStore(key, create())
	}
	return value.(*T), nil
}
