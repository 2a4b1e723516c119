package worker

import (
	"context"
	"sync"
)

type outputKey struct{}

// WatchOutput returns the context for a harness whose caller promises to call
// sent, before the bundle ends, for each bundle that gives the runner an
// element, a timer or state. The other bundles, such as all of a relay's, need
// not wait for a checkpoint.
func WatchOutput(ctx context.Context) (_ context.Context, sent func(bundle string)) {
	bundles := new(sync.Map)
	return context.WithValue(ctx, outputKey{}, bundles), func(bundle string) { bundles.Store(bundle, nil) }
}

// sentNothing reports whether a bundle that has ended is known to have given
// the runner nothing, and forgets it.
func sentNothing(ctx context.Context, bundle string) bool {
	bundles, watched := ctx.Value(outputKey{}).(*sync.Map)
	if !watched {
		return false
	}
	_, sent := bundles.LoadAndDelete(bundle)
	return !sent
}
