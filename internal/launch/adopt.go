package launch

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
	_ "unsafe" // For go:linkname.

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/direct" //nolint:staticcheck // It is deprecated, but beamx and ptest offer it.
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/flink"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
)

type beamRunner = func(context.Context, *beam.Pipeline) (beam.PipelineResult, error)

// beamRunners is the table in which beam.Run, and so beamx and ptest, look a
// runner up. beam.RegisterRunner refuses a name that is taken.
//
//go:linkname beamRunners github.com/apache/beam/sdks/v2/go/pkg/beam.runners
var beamRunners map[string]beamRunner

// The runners are imported so that they are registered before this wraps them.
func init() {
	for _, entry := range []string{"prism", "PrismRunner", "flink", "FlinkRunner", "direct", "DirectRunner"} {
		// A Beam that has moved its table keeps its runners, and then a read fails as unplanned.
		if beams, found := beamRunners[entry]; found {
			beamRunners[entry] = adopt(runner.Name(entry), beams)
		}
	}
}

// adopt returns a runner that gives a pipeline with one of our reads to [Run], and any other to Beam's.
func adopt(name string, beams beamRunner) beamRunner {
	return func(ctx context.Context, p *beam.Pipeline) (beam.PipelineResult, error) {
		if !ackplan.HasRead(p) && serveWorkers == nil {
			return beams(ctx, p)
		}
		if ctx.Done() == nil { // Nothing else could stop the job cleanly.
			var release func()
			ctx, release = untilSignal(ctx)
			defer release()
		}
		chosen := name
		if name == "prism" && runner.Flag() != name {
			chosen = "" // Prism is only Beam's default, so the options may choose Flink.
		}
		result := new(jobservice.Result)
		return result, Run(ctx, chosen, p, OptionsOf(p.Root()), result)
	}
}

// EchoWithin is how soon a repeated signal still counts as the first: timeout(1),
// for one, signals its child and then the child's process group.
const EchoWithin = 50 * time.Millisecond

// untilSignal returns a context that ends with SIGINT or SIGTERM. A second
// signal, or one after release, has its usual effect of ending the process.
func untilSignal(parent context.Context) (_ context.Context, release func()) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	released := make(chan struct{})
	noSignalCame := context.AfterFunc(ctx, func() {
		defer close(released)
		time.Sleep(EchoWithin)
		stop()
	})
	return ctx, func() {
		if noSignalCame() {
			stop()
			return
		}
		<-released
	}
}
