package worker

import (
	"context"
	"slices"
	"strings"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
)

type streamsKey struct{}

// WithForeignStreams returns the context for a harness whose job has endless
// steps that are not ours, such as a periodic.Impulse, under these transform IDs.
func WithForeignStreams(ctx context.Context, ids []string) context.Context {
	return context.WithValue(ctx, streamsKey{}, ids)
}

// endForeignStreams makes a bundle the last of those steps once the job drains.
// Flink does not tell them to stop, and would resume them for ever.
func (w *worker) endForeignStreams(ctx context.Context, done *fnpb.ProcessBundleResponse) {
	select {
	case <-w.draining:
	default:
		return
	}
	ids, _ := ctx.Value(streamsKey{}).([]string)
	done.ResidualRoots = slices.DeleteFunc(done.ResidualRoots, func(rest *fnpb.DelayedBundleApplication) bool {
		id, _, _ := strings.Cut(rest.GetApplication().GetTransformId(), "/") // The runner adds the name of a part.
		return slices.Contains(ids, id)
	})
}
