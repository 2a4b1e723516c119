package launch

import (
	"context"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/nativeread"
)

// Dataflow's runner is not imported, so it may register after this package's init.
// It has registered by the time of beam.Init, which every job on Dataflow must call.
func init() { beam.RegisterInit(sync.OnceFunc(warnBeforeDataflow)) }

// warnBeforeDataflow wraps Beam's runner, which every entry point looks up, [Run] too.
func warnBeforeDataflow() {
	for _, entry := range []string{"dataflow", "DataflowRunner"} {
		if submit, found := beamRunners[entry]; found {
			beamRunners[entry] = func(ctx context.Context, p *beam.Pipeline) (beam.PipelineResult, error) {
				nativeread.Warn(ctx, p)
				return submit(ctx, p)
			}
		}
	}
}
