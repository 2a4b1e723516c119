package flink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink/history"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	watchInterval = time.Second
	// endlessWatchInterval is how often a job that should read on is checked for
	// its end. The check makes Flink gather the metrics of every task, and such a
	// job can be over only if it was first started with other settings.
	endlessWatchInterval = 15 * time.Second

	retryWait = 200 * time.Millisecond
	// progressCheckpoints is how many checkpoints it takes for a message to be
	// acked.
	progressCheckpoints = 2
)

// supervisor follows one job on Flink from its submission to its end.
type supervisor struct {
	Settings
	cluster    *Cluster
	name, pool string
	submission *jobservice.Submission // nil if the job server did not say whether it took the job
	job        *Handle                // nil until the job server has handed it to Flink
	workers    *worker.Job            // those in this process, if any; it keeps the stop's budget
	result     *jobservice.Result
	failures   *status.Failures

	origin           history.Origin
	firstParallelism int  // the parallelism at which the origin's series began
	assumesPlain     bool // A checkpoint that was given by hand has not fitted the exact graph.

	named    *namedRun // nil unless the job has a name
	earlier  []string  // the IDs of ended jobs that had the name
	attached bool      // Another submitter started the job.

	checkpoint  string // the latest
	checkpoints int    // completed so far

	lastFailure          Exception
	checkpointsAtFailure int
	inARow               int
	unreachable          bool
	readersEnded         bool
	askedOfEnd           time.Time
}

// errForgotten is the error of a job that its cluster has lost in a restart.
var errForgotten = errors.New("no longer known to Flink, whose job manager needs high availability to keep jobs across a restart")

// supervise returns when the job has ended, or could not be stopped.
func (r *supervisor) supervise(ctx context.Context) error {
	var unanswered status.Flag
	defer unanswered.Lower()
	r.failures = status.WatchFailures()
	defer r.failures.Close()
	for {
		wait := watchInterval
		if r.job == nil {
			wait = retryWait
		}
		if gax.Sleep(ctx, wait) != nil {
			return r.stop(ctx, nil)
		}
		over, err := r.poll(ctx)
		switch {
		case over && r.job == nil:
			return err
		case r.named != nil && errors.Is(err, errForgotten):
			r.markIfUnused(ctx)
			return err
		case over:
			return r.stop(ctx, err)
		case ctx.Err() == nil && r.unreachable != (err != nil):
			if r.unreachable = err != nil; r.unreachable {
				logs.Warn("Flink's REST API does not answer; the job may well be running", "job", r.name, "error", err)
				unanswered.Raise(status.Problem{Kind: status.Unreachable, What: "Flink's REST API does not answer, although the job may well be running: " + status.Quote(err)})
			} else {
				unanswered.Lower()
				logs.Info("Flink's REST API answers again", "job", r.name)
			}
		}
	}
}

// poll reports whether the job is over or must be stopped, with its failure if
// it has one. Otherwise an error means that Flink could not be asked.
func (r *supervisor) poll(ctx context.Context) (over bool, err error) {
	if r.job == nil {
		return r.find(ctx)
	}
	state, err := r.job.State(ctx)
	if errors.Is(err, ErrUnknown) {
		return true, fmt.Errorf("job %s is %w", r.name, errForgotten)
	}
	if err != nil || state == Initializing { // While a job initializes, Flink answers no other question about it.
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
	case Running:
		if r.ReadsOn && !r.ending() && time.Since(r.askedOfEnd) < endlessWatchInterval {
			return false, nil
		}
		r.askedOfEnd = time.Now()
		// Flink keeps a job going even when its sources have all stopped.
		r.readersEnded, err = r.job.Reached(ctx, worker.EndOfTime)
		return r.readersEnded, err
	case Canceled:
		return true, fmt.Errorf("job %s was cancelled on Flink", r.name)
	case Failed:
		return true, r.explain(r.lastFailure.Trace)
	default:
		return state == Finished, nil
	}
}

// find looks for the job on the cluster, and reports whether it will never get there.
func (r *supervisor) find(ctx context.Context) (never bool, err error) {
	if r.submission != nil {
		select {
		case <-r.submission.Done():
			never = true
		default:
		}
	}
	r.job, err = r.cluster.Find(ctx, r.name, r.earlier...)
	switch {
	case err == nil:
		logs.Info("the job is on Flink", "job", r.name, "id", r.job.ID)
		if r.named != nil {
			r.named.unlock()
		}
		return false, nil
	case !errors.Is(err, ErrUnknown):
		return false, err
	case !never:
		return false, nil
	}
	err = cmp.Or(r.submission.Wait(), errors.New("it ended on some other cluster than the one whose REST API was given"))
	r.markIfUnused(ctx)
	return true, &jobservice.JobError{Cause: fmt.Errorf("the job did not start on Flink: %s", javaCause(err.Error())), Trace: err.Error()}
}

func (r *supervisor) noteCheckpoints(ctx context.Context) error {
	stored, err := r.job.Checkpoints(ctx)
	if err == nil {
		r.checkpoints, r.checkpoint = stored.Completed, cmp.Or(stored.Latest, r.checkpoint)
	}
	if errors.Is(err, errNotFound) {
		return nil // The job is still starting.
	}
	return err
}

// noteFailure counts a failure against Settings.Restarts. It returns an error
// if Flink must not go on restarting the job.
func (r *supervisor) noteFailure(f Exception, state State) error {
	if r.checkpoints >= r.checkpointsAtFailure+progressCheckpoints {
		r.inARow = 0
	}
	// A worker takes an endpoint that has never answered it for a wrong one. But if the
	// job has run before, the worker may only have been started during an outage.
	ranBefore := r.lastFailure != Exception{} || r.continues()
	r.lastFailure, r.checkpointsAtFailure = f, r.checkpoints
	err := r.explain(f.Trace)
	if ranBefore && errors.Is(err, errs.ErrNeverAnswered) {
		err = &jobservice.JobError{Cause: errors.New(err.Error()), Trace: f.Trace} // no longer permanent
	}
	switch {
	case errs.IsPermanent(err) || state == Failed:
		return err
	case r.inARow == r.Restarts:
		return jobservice.Summarize(lifecycle.GaveUp(r.Restarts, err))
	}
	r.inARow++
	metrics.Restarts.Inc()
	r.failures.Note(err)
	logs.Warn("the job failed, and Flink restarts it", "job", r.name, "error", err.Error())
	return nil
}

// continues reports whether the job had run before this supervisor came to it.
func (r *supervisor) continues() bool {
	return r.attached || r.origin.Checkpoint != ""
}

// overlookFailures keeps the failures from before an attach from counting
// against Settings.Restarts.
func (r *supervisor) overlookFailures(ctx context.Context) {
	if failures, _ := r.job.Failures(ctx); len(failures) > 0 { // A job that is still starting has none to tell.
		r.lastFailure = failures[len(failures)-1]
	}
}

func (r *supervisor) explain(trace string) error {
	var cause error
	switch root := javaCause(trace); {
	case strings.Contains(trace, "Error received from SDK harness"):
		cause = jobservice.CauseIn(trace + "\n" + root) // The last line is the cause if no DoFn is to blame.
	case strings.Contains(trace, "ExternalEnvironmentFactory.createEnvironment"):
		cause = fmt.Errorf("a task manager finds no worker pool at %s (%s): start one beside each, and give its address with --environment_config or Flink.WorkerPool",
			r.pool, root)
		if r.checkpoints == 0 && r.inARow == 0 && !r.continues() {
			cause = errs.Permanent(cause) // The pool has never answered, so its address is wrong.
		}
	case strings.Contains(trace, unmapped):
		cause = errs.Permanent(r.unmappedState())
	case strings.Contains(trace, "maximum parallelism"):
		cause = errs.Permanent(fmt.Errorf("the job's state cannot be spread over %d subtasks (%s): lower the parallelism, or drain the job first", r.Parallelism, root))
	case strings.Contains(trace, "Could not complete snapshot") && strings.Contains(trace, "cannot be cast to class org.apache.beam.sdk.values.WindowedValue"):
		cause = errs.Permanent(errors.New("the Flink runner of this Beam version cannot checkpoint a side input, so nothing would be acked: join with beam.CoGroupByKey, or load the table with process.Lookup"))
	case strings.Contains(trace, "CANCELLED: client cancelled"):
		cause = fmt.Errorf("a task manager lost its worker pool at %s", r.pool)
	case strings.Contains(trace, "NoResourceAvailableException"):
		cause = fmt.Errorf("the cluster has too few free slots for parallelism %d: add task managers, or lower it", max(r.Parallelism, 1))
	default:
		cause = fmt.Errorf("the job failed on Flink: %s", root)
	}
	return &jobservice.JobError{Cause: cause, Trace: trace}
}

func javaCause(trace string) string {
	line, _, _ := strings.Cut(Cause(trace), "\n")
	return fmt.Sprintf("%.500s", line)
}
