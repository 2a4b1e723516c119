// Package pipelines runs Beam pipelines that use the connector, with a graceful
// stop and restarts, and has some pipelines ready made.
package pipelines

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
)

// Run runs p until it ends or ctx does: on Beam's embedded runner, Prism, or
// with [OnFlink] on a cluster.
//
// It first refuses a pipeline that could ack a message before a write that
// depends on it. When ctx ends, sources stop pulling, what is in flight is
// finished and acked, the rest is handed back, and every client is closed, all
// within the [ShutdownTimeout]. After a failure that may pass, the pipeline is
// started again, as often as [Restarts] allows.
//
// Run returns nil after a clean stop. If the last stop abandoned a close, its
// error matches shutdown.ErrAbandoned. Errors are short; format one with %+v to
// see Beam's trace. Values in ctx reach the DoFns.
func Run(ctx context.Context, p *beam.Pipeline, options ...Option) error {
	cfg, err := newSettings(options)
	if err != nil {
		return err
	}
	if err := cfg.serveMetrics(); err != nil {
		return err
	}
	graph, err := ackplan.Of(p)
	if err != nil {
		return err
	}
	if !cfg.acceptEarlyAcks {
		if err := graph.Check(cfg.flink != nil); err != nil {
			return fmt.Errorf("%w; or accept the risk with pipelines.AcceptEarlyAcks", err)
		}
	}
	if cfg.flink != nil {
		return runOnFlink(ctx, p, graph, cfg)
	}
	server, err := jobservice.Prism()
	if err != nil {
		return err
	}
	return join(lifecycle.Loop(ctx, cfg.restarts, func() lifecycle.Outcome {
		job := worker.NewJob(cfg.shutdownTimeout)
		err := attempt(ctx, server, p, job)
		if err == nil {
			finish(ctx, graph, job)
		}
		_, failed := errors.AsType[*failure](err)
		return lifecycle.Outcome{Err: err, Failed: failed, Progressed: job.Progressed()}
	}))
}

// attempt runs p once, and closes what it opened. Only a job that failed by
// itself gives a *failure.
func attempt(ctx context.Context, server *jobservice.Server, p *beam.Pipeline, job *worker.Job) error {
	running, err := server.Submit(job.Attach(context.WithoutCancel(ctx)), p, jobservice.Options{})
	if err != nil {
		return err
	}
	select {
	case <-running.Done():
	case <-ctx.Done():
		giveUp, deadline := job.Drain()
		timer := time.NewTimer(time.Until(giveUp))
		defer timer.Stop()
		select {
		case <-running.Done():
		case <-timer.C:
			return cutShort(running, job, deadline)
		}
	}
	return errors.Join(explain(running.Wait()), job.Close())
}

// cutShort ends a job that has not drained in time. Its clients are closed while
// it still runs, so that what they finish can still be acked.
func cutShort(running *jobservice.Job, job *worker.Job, deadline time.Time) error {
	abandoned := job.Close()
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(cancelGrace))
	defer cancel()
	_ = running.Cancel(ctx) // Its clients are gone, so it can do no more harm.
	if abandoned != nil || running.Wait() == nil {
		return abandoned
	}
	return fmt.Errorf("the job did not finish what it had in flight within the shutdown timeout of %v, so that was handed back", job.Budget())
}

// cancelGrace lets the runner hear of the cancel even when the closes have used up the budget.
const cancelGrace = 100 * time.Millisecond

// finish deletes, within the stop's budget, what the sources made for the job.
func finish(ctx context.Context, graph *ackplan.Graph, job *worker.Job) {
	_, deadline := job.Drain()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for _, source := range graph.Sources() {
		if err := source.Finish(ctx); err != nil {
			slog.Warn(err.Error())
		}
	}
}
