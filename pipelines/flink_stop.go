package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/flink"
)

// stop ends the job within the budget: by a drain, unless there is a cause not
// to or that fails, and then by cancelling it.
func (r *flinkRun) stop(ctx context.Context, cause error) error {
	r.workers.Forgive()
	giveUp, deadline := r.workers.StartBudget()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()

	for r.job == nil { // The job server cannot be told to hold it back.
		if never, _ := r.find(ctx); never {
			return errors.Join(cause, notResumed(r.checkpoint))
		}
		if r.job == nil && gax.Sleep(ctx, flinkRetryWait) != nil {
			return errors.Join(cause, fmt.Errorf("job %s had not reached Flink when the shutdown timeout ended, and may yet: %s", r.name, drainIt))
		}
	}
	var undrained error
	if cause == nil {
		if undrained = r.drain(ctx, giveUp); undrained == nil {
			return nil
		}
	}
	state, err := r.job.Cancel(ctx)
	timedOut := errors.Is(undrained, errDrainTimedOut)
	switch {
	case state == flink.Finished && cause == nil && (timedOut || !r.holdsAcked):
		return nil
	case err != nil && !errors.Is(err, flink.ErrUnknown):
		err = fmt.Errorf("job %s could not be stopped within the shutdown timeout (%w): %s", r.name, err, drainIt)
		return errors.Join(cause, err, r.stranded(ctx, state, time.Time{}))
	}
	if stranded := r.stranded(ctx, state, giveUp); stranded != nil {
		return errors.Join(cmp.Or(cause, undrained), stranded)
	}
	if timedOut {
		return fmt.Errorf("%w, so what it had in flight was handed back", undrained)
	}
	return cause // A job that was between attempts had nothing in flight.
}

const (
	drainIt  = "if it runs, end it there with flink stop --drain"
	resumeIt = "run the same pipeline with --resume-from (Flink.ResumeFrom)"
)

var errDrainTimedOut = errors.New("the job did not drain within the shutdown timeout")

func (r *flinkRun) drain(ctx context.Context, giveUp time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	for {
		if state, _ := r.job.State(ctx); state.Ended() {
			return fmt.Errorf("the job had ended as %s", state)
		}
		// Flink refuses until every task is running, which only a job that
		// holds something has to wait for.
		err := r.job.Drain(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() == nil && !r.holdsAcked:
			return err
		case gax.Sleep(ctx, flinkRetryWait) != nil:
			return errDrainTimedOut
		}
	}
}

// stranded says where the results of acked messages are, for a job that Run did
// not drain. An older checkpoint than the last would lose some, so Flink's cache
// is waited out if that can be done by waitUntil.
func (r *flinkRun) stranded(ctx context.Context, state flink.State, waitUntil time.Time) error {
	if !r.holdsAcked {
		return nil
	}
	waited := time.Until(waitUntil) > flink.CheckpointsLag && gax.Sleep(ctx, flink.CheckpointsLag) == nil
	stored, err := r.job.Checkpoints(ctx)
	sure, latest := waited && err == nil, cmp.Or(stored.Latest, r.checkpoint)

	const held = "results of acked messages that are not yet written"
	switch {
	case state == flink.Finished: // Flink does not tell whether its stop was a drain.
		savepoint := "the savepoint that the stop wrote"
		if sure {
			savepoint = cmp.Or(stored.Savepoint, savepoint)
		}
		return fmt.Errorf("unless it was stopped with --drain, %s are in a savepoint: %s %s", held, resumeIt, savepoint)
	case sure && latest == "":
		return nil
	case sure:
		return fmt.Errorf("%s are in a checkpoint: %s %s", held, resumeIt, latest)
	default:
		return fmt.Errorf("%s may be in a checkpoint: once the job has ended without a drain, %s and the highest chk-N in %s%s",
			held, resumeIt, r.job.Directory(), ifNone(r.flink.ResumeFrom))
	}
}

func ifNone(resumedFrom string) string {
	if resumedFrom == "" {
		return ""
	}
	return " or, if there is none, " + resumedFrom
}

// notResumed is the outcome of a stop before the job started. Success would say
// that the checkpoint is no longer needed.
func notResumed(checkpoint string) error {
	if checkpoint == "" {
		return nil
	}
	return fmt.Errorf("the job was stopped before it started: %s %s", resumeIt, checkpoint)
}
