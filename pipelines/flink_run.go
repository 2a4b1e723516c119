package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

const (
	flinkPollInterval = time.Second
	flinkRetryWait    = 200 * time.Millisecond
	// progressCheckpoints is how many it takes for a message to be acked.
	progressCheckpoints = 2
)

// flinkRun follows one job on Flink from its submission to its end.
type flinkRun struct {
	settings
	cluster    *flink.Cluster
	name, pool string
	submission *jobservice.Job // nil if the job server did not say whether it took the job
	job        *flink.Job      // nil until the job server has handed it to Flink
	workers    *worker.Job     // those in this process, if any; it keeps the stop's budget

	// holdsAcked says that checkpoints may hold results of acked messages.
	holdsAcked  bool
	checkpoint  string // the latest
	checkpoints int    // completed so far

	lastFailure          flink.Failure
	checkpointsAtFailure int
	inARow               int
	unreachable          bool
}

// supervise returns when the job has ended, or could not be stopped.
func (r *flinkRun) supervise(ctx context.Context) error {
	for {
		wait := flinkPollInterval
		if r.job == nil {
			wait = flinkRetryWait
		}
		if gax.Sleep(ctx, wait) != nil {
			return r.stop(ctx, nil)
		}
		over, err := r.poll(ctx)
		switch {
		case over && r.job == nil:
			return err
		case over:
			return r.stop(ctx, err)
		case ctx.Err() == nil && r.unreachable != (err != nil):
			if r.unreachable = err != nil; r.unreachable {
				slog.Warn("Flink's REST API does not answer; the job may well be running", "job", r.name, "error", err)
			} else {
				slog.Info("Flink's REST API answers again", "job", r.name)
			}
		}
	}
}

// poll reports whether the job is over or must be stopped, with its failure if
// it has one. Otherwise an error means that Flink could not be asked.
func (r *flinkRun) poll(ctx context.Context) (over bool, err error) {
	if r.job == nil {
		return r.find(ctx)
	}
	state, err := r.job.State(ctx)
	if errors.Is(err, flink.ErrUnknown) {
		return true, fmt.Errorf("job %s is no longer known to Flink, whose job manager needs high availability to keep jobs across a restart", r.name)
	}
	if err != nil || state == flink.Initializing { // Until then Flink answers nothing else.
		return false, err
	}
	if err := r.noteCheckpoints(ctx); err != nil {
		return false, err
	}
	failures, err := r.job.Failures(ctx)
	if err != nil {
		return false, err
	}
	for _, f := range failures {
		if f.Timestamp > r.lastFailure.Timestamp {
			if err := r.noteFailure(f, state); err != nil {
				return true, err
			}
		}
	}
	switch state {
	case flink.Running:
		// Flink keeps a job going even when its sources have all stopped.
		return r.job.Reached(ctx, worker.EndOfTime)
	case flink.Canceled:
		return true, fmt.Errorf("job %s was cancelled on Flink", r.name)
	case flink.Failed:
		return true, r.explain(r.lastFailure.Trace)
	default:
		return state == flink.Finished, nil
	}
}

// find looks for the job on the cluster, and reports whether it will never get there.
func (r *flinkRun) find(ctx context.Context) (never bool, err error) {
	if r.submission != nil {
		select {
		case <-r.submission.Done():
			never = true
		default:
		}
	}
	r.job, err = r.cluster.Find(ctx, r.name)
	switch {
	case err == nil:
		slog.Info("the job is on Flink", "job", r.name, "id", r.job.ID)
		return false, nil
	case !errors.Is(err, flink.ErrUnknown):
		return false, err
	case !never:
		return false, nil
	}
	err = cmp.Or(r.submission.Wait(), errors.New("it ended on some other cluster than the one whose REST API was given"))
	return true, &failure{fmt.Errorf("the job did not start on Flink: %s", javaCause(err.Error())), err.Error()}
}

func (r *flinkRun) noteCheckpoints(ctx context.Context) error {
	stored, err := r.job.Checkpoints(ctx)
	if err == nil {
		r.checkpoints, r.checkpoint = stored.Completed, cmp.Or(stored.Latest, r.checkpoint)
	}
	if errors.Is(err, flink.ErrUnknown) {
		return nil // The job is still starting.
	}
	return err
}

// noteFailure holds Flink's restarts to the rules of [Restarts], and returns an error to end them.
func (r *flinkRun) noteFailure(f flink.Failure, state flink.State) error {
	if r.checkpoints >= r.checkpointsAtFailure+progressCheckpoints {
		r.inARow = 0
	}
	r.lastFailure, r.checkpointsAtFailure = f, r.checkpoints
	err := r.explain(f.Trace)
	switch {
	case errs.IsPermanent(err) || state == flink.Failed:
		return err
	case r.inARow == r.restarts:
		return join(lifecycle.GaveUp(r.restarts, err))
	}
	r.inARow++
	metrics.Restarts.Inc()
	slog.Warn("the job failed, and Flink restarts it", "job", r.name, "error", err.Error())
	return nil
}

func (r *flinkRun) explain(trace string) error {
	var cause error
	switch root := javaCause(trace); {
	case strings.Contains(trace, "Error received from SDK harness"):
		cause = causeIn(trace + "\n" + root) // The last line is the cause if no DoFn is to blame.
	case strings.Contains(trace, "ExternalEnvironmentFactory.createEnvironment"):
		cause = fmt.Errorf("a task manager finds no worker pool at %s (%s): start one beside each, and give its address with --worker-pool (Flink.WorkerPool)", r.pool, root)
		if r.checkpoints == 0 && r.inARow == 0 {
			cause = errs.Permanent(cause) // It has never answered.
		}
	case strings.Contains(trace, "CANCELLED: client cancelled"):
		cause = fmt.Errorf("a task manager lost its worker pool at %s", r.pool)
	case strings.Contains(trace, "NoResourceAvailableException"):
		cause = fmt.Errorf("the cluster has too few free slots for parallelism %d: add task managers, or lower it", max(r.flink.Parallelism, 1))
	default:
		cause = fmt.Errorf("the job failed on Flink: %s", root)
	}
	return &failure{cause, trace}
}

func javaCause(trace string) string {
	line, _, _ := strings.Cut(flink.Cause(trace), "\n")
	return fmt.Sprintf("%.500s", line)
}
