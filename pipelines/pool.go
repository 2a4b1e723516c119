package pipelines

import (
	"context"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// ServeWorkers makes this process the worker pool of a Flink task manager, on
// addr, a HOST:PORT, until ctx ends. It runs whichever DoFns the binary has
// registered, so use the binary that submits the pipeline. Anyone who reaches
// addr can run them: keep it on loopback.
//
// The process outlives the restarts of its tasks. When one ends, its clients
// are closed within the [ShutdownTimeout] and its messages handed back, and
// what that leaves is counted in the residue, which [ServeMetrics] shows. Other
// options but [Trace] have no effect here. Values in ctx reach the DoFns.
//
// When ctx ends the running tasks fail, and Flink restarts them. ServeWorkers
// then returns nil, or an error that matches shutdown.ErrAbandoned.
func ServeWorkers(ctx context.Context, addr string, options ...Option) error {
	cfg, err := newSettings(options)
	if err != nil {
		return err
	}
	ctx = tracing.With(ctx, cfg.tracer)
	if err := cfg.serveMetrics(); err != nil {
		return err
	}
	workers := worker.NewJob(cfg.shutdownTimeout)
	pool, err := jobservice.StartPool(workers.Attach(runner.Flink.Attach(ctx)), addr)
	if err != nil {
		return err
	}
	logs.Info("worker pool listening", "address", pool.Addr())
	<-ctx.Done()
	// No drain: Flink would record the sources as finished, and never read again.
	workers.Forgive()
	workers.StartBudget()
	pool.Close()
	return workers.Close()
}
