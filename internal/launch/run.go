// Package launch plans, starts, restarts and stops a pipeline. pipelines.Run
// calls it, and so do Beam's own entry points once it is linked.
package launch

import (
	"context"
	"errors"
	"fmt"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/wait"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// ErrInterrupted is documented as pipelines.ErrInterrupted.
var ErrInterrupted = errors.New("the pipeline was stopped before it had finished")

// Run runs p on the runner of that name, as [runner.Name] spells it, until p ends
// or ctx does. With no name the options choose. It adds each job to result.
func Run(ctx context.Context, runnerName string, p *beam.Pipeline, options Options, result *jobservice.Result) error {
	if serveWorkers != nil {
		return ServeWorkers(ctx, *serveWorkers, options)
	}
	if runnerName == "dataflow" {
		return runOnDataflow(ctx, p)
	}
	onFlink, err := chooseFlink(runnerName, options.Flink)
	if err != nil {
		return errs.Permanent(err)
	}
	cfg, err := newSettings(options)
	if err != nil {
		return errs.Permanent(err)
	}
	if cfg.AtStop == KeepWindows && onFlink == nil {
		return errs.Permanent(errors.New("pipelines.AtStop(pipelines.KeepWindows) needs a job on Flink, whose state outlives a stop"))
	}
	if ctx, err = cfg.prepareProcess(ctx); err != nil {
		return err
	}
	traits := runner.Prism
	if onFlink != nil {
		traits = runner.Flink
	}
	ctx = traits.Attach(ctx)
	planning := ackplan.Settings{
		Runner: traits, KeepFor: cfg.KeepFor, AcceptEarlyAcks: cfg.AcceptEarlyAcks,
		FireWindows: cfg.AtStop == FireWindows, HandBackWindows: cfg.AtStop == HandBackWindows, FiresByDefault: cfg.FiresOnPrism,
	}
	plan, err := ackplan.Make(p, planning)
	if err != nil {
		return errs.Permanent(err)
	}
	if err := wait.For(ctx, cfg.wait, plan.Resources()); err != nil {
		return err
	}
	outline, err := ackplan.Outline(p)
	if err != nil {
		return errs.Permanent(err)
	}
	defer outline.Show()()
	ctx = outline.Attach(ctx)
	if onFlink != nil {
		return onFlink.run(ctx, p, plan, planning, cfg, result)
	}
	return withState(ctx, plan, cfg.StateDir, func(state *statedir.Job) error { return runOnPrism(ctx, plan, cfg, state, result) })
}

// finish deletes, within the stop's budget, the subscriptions that the sources made for the job, but for those in kept.
func finish(ctx context.Context, plan *ackplan.Plan, job *worker.Job, kept []string) {
	_, deadline := job.Drain()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for _, source := range plan.Sources {
		if err := source.Finish(ctx, kept); err != nil {
			logs.Warn(err.Error())
		}
	}
}

// runOnDataflow leaves p to Beam's runner. That is not linked here, because it
// defines flags such as --project, which many programs have of their own.
func runOnDataflow(ctx context.Context, p *beam.Pipeline) error {
	submit := beamRunners["dataflow"]
	switch {
	case submit == nil:
		return errs.Permanent(errors.New(`--runner is dataflow, which this program does not link: import _ "github.com/apache/beam/sdks/v2/go/pkg/beam/x/beamx"`))
	case !beam.Initialized():
		return errs.Permanent(errors.New("--runner is dataflow, whose workers start in beam.Init: call it in main, after flag.Parse"))
	}
	// Beam waits for the job's end whatever becomes of ctx.
	ended := make(chan error, 1)
	go func() {
		_, err := submit(ctx, p)
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return fmt.Errorf("no longer waiting for the job (%w), which goes on if it was submitted: stop it with gcloud dataflow jobs drain", context.Cause(ctx))
	}
}
