// Package pipelines has the options with which a pipeline that uses the connector
// is run, a way to run one that stops by its context, and some pipelines ready made.
//
// A pipeline with a source.Read needs no call of this package: beamx.Run, beam.Run
// and ptest treat it as [Run] does. Give them options with [Configure].
package pipelines

import (
	"context"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners" // Defines --runner.

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/launch"
)

// Run runs p until it ends or ctx does. Unlike Beam's entry points it never
// watches for signals, and it also takes a pipeline that has no source.Read.
//
// Beam's flags choose the runner: --runner, and for Flink --endpoint,
// --parallelism, --job_name and the environment's. Without --runner it is Beam's
// embedded one, Prism, or with [OnFlink] a cluster. For Dataflow the program must
// import beamx, and no option has an effect. With --serve_workers HOST:PORT, Run
// is [ServeWorkers].
//
// It reads p's graph to work out when each message is safe to ack, and refuses a
// pipeline that could lose messages or give wrong results. It leaves p as it is.
//
// When ctx ends, sources stop pulling, what is in flight is finished and acked,
// the rest is handed back, and every client is closed, all within the
// [ShutdownTimeout]. After a failure that may pass, the pipeline is started
// again, as often as [Restarts] allows.
//
// Run returns nil after a clean stop. [ErrPermanent] lists what a program can
// look for in its error. Errors are short; format one with %+v to
// see Beam's trace. Values in ctx reach the DoFns.
func Run(ctx context.Context, p *beam.Pipeline, options ...Option) error {
	return launch.Run(ctx, runner.Flag(), p, apply(launch.OptionsOf(p.Root()), options), new(jobservice.Result))
}

// Configure gives options to the pipeline that s belongs to, for whichever of
// beamx.Run, beam.Run, ptest and [Run] starts it. A later option replaces an
// earlier one, and those given to Run come last. A pipeline without a
// source.Read is left to Beam by Beam's entry points, which ignore the options.
func Configure(s beam.Scope, options ...Option) {
	launch.Configure(s, apply(launch.OptionsOf(s), options))
}

// ServeWorkers makes this process the worker pool of a Flink task manager, on
// addr, a HOST:PORT, until ctx ends. It runs whichever DoFns the binary has
// registered, so use the binary that submits the pipeline. Anyone who reaches
// addr can run them: keep it on loopback. A program that is started with
// --serve_workers HOST:PORT needs no call of this: running its pipeline makes it one.
//
// The process outlives the restarts of its tasks. When one ends, its clients
// are closed within the [ShutdownTimeout] and its messages handed back, and
// what that leaves is counted in the residue, which [ServeMetrics] shows. Other
// options but [Trace] have no effect here. Values in ctx reach the DoFns.
//
// When ctx ends the running tasks fail, and Flink restarts them. ServeWorkers
// then returns nil, or an error that matches shutdown.ErrAbandoned.
func ServeWorkers(ctx context.Context, addr string, options ...Option) error {
	return launch.ServeWorkers(ctx, addr, apply(launch.Options{}, options))
}

// What a program can look for with errors.Is in the error of [Run], or of Beam's
// entry points for a pipeline with a source.Read. It can also find
// shutdown.ErrAbandoned there, and with errors.As a [ResumeError].
var (
	// ErrPermanent matches a failure that no restart mends, such as a wrong name,
	// a missing permission or a refused pipeline. A supervisor should not retry it.
	ErrPermanent = errs.ErrPermanent

	// ErrRefused matches the refusal of a pipeline that could lose messages or give
	// wrong results. Nothing has been read, and the error says what to change.
	ErrRefused = ackplan.ErrRefused

	// ErrInterrupted matches the end of a bounded pipeline that was stopped before it
	// had finished, and of one with a passert that waits for the end of its read.
	ErrInterrupted = launch.ErrInterrupted
)
