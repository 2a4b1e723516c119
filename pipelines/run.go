// Package pipelines runs Beam pipelines that use the connector, with a graceful
// stop and restarts, and has some pipelines ready made.
package pipelines

import (
	"context"
	"errors"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// Run runs p until it ends or ctx does: on Beam's embedded runner, Prism, or
// with [OnFlink] on a cluster.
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
	cfg, err := newSettings(options)
	if err != nil {
		return errs.Permanent(err)
	}
	if err := checkRunnerFlag(cfg.flink != nil); err != nil {
		return err
	}
	ctx = tracing.With(ctx, cfg.tracer)
	if err := cfg.serveMetrics(); err != nil {
		return err
	}
	traits := runner.Prism
	if cfg.flink != nil {
		traits = runner.Flink
	}
	ctx = traits.Attach(ctx)
	plan, err := ackplan.Make(p, ackplan.Settings{
		Runner: traits, KeepFor: cfg.keepFor, AcceptEarlyAcks: cfg.acceptEarlyAcks,
		FireWindows: cfg.atStop == FireWindows, HandBackWindows: cfg.atStop == HandBackWindows,
	})
	if err != nil {
		return errs.Permanent(err)
	}
	if err := cfg.await(ctx, p); err != nil {
		return err
	}
	if cfg.flink != nil {
		return runOnFlink(ctx, plan, cfg)
	}
	server, err := jobservice.Prism()
	if err != nil {
		return err
	}
	lasting := new(worker.Lasting)
	err = lifecycle.Loop(ctx, cfg.restarts, func() lifecycle.Outcome {
		job := worker.NewJob(cfg.shutdownTimeout)
		job.Succeed(lasting)
		err := attempt(ctx, server, plan, job)
		if err == nil {
			finish(ctx, plan, job)
		}
		_, failed := errors.AsType[*jobservice.JobError](err)
		return lifecycle.Outcome{Err: err, Failed: failed, Progressed: job.Progressed()}
	})
	return jobservice.Summarize(err, lasting.Close(cfg.shutdownTimeout))
}

// finish deletes, within the stop's budget, what the sources made for the job.
func finish(ctx context.Context, plan *ackplan.Plan, job *worker.Job) {
	_, deadline := job.Drain()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for _, source := range plan.Sources {
		if err := source.Finish(ctx); err != nil {
			logs.Warn(err.Error())
		}
	}
}
