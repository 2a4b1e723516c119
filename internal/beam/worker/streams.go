package worker

import (
	"context"
	"slices"
	"strings"

	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
)

// endForeignStreams makes a bundle the last of [Options.ForeignStreams] once the job drains.
// Flink does not tell them to stop, and would resume them for ever.
func (w *worker) endForeignStreams(ctx context.Context, done *fnpb.ProcessBundleResponse) {
	select {
	case <-w.draining:
	default:
		return
	}
	ids := optionsOf(ctx).ForeignStreams
	done.ResidualRoots = slices.DeleteFunc(done.ResidualRoots, func(rest *fnpb.DelayedBundleApplication) bool {
		id, _, _ := strings.Cut(rest.GetApplication().GetTransformId(), "/") // The runner adds the name of a part.
		return slices.Contains(ids, id)
	})
}
