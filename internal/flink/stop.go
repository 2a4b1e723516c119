package flink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// stop ends the job within the budget, by a drain or with a savepoint. If that
// fails, or if cause is the failure that ends the job, it cancels the job.
func (r *supervisor) stop(ctx context.Context, cause error) error {
	r.workers.Forgive()
	giveUp, deadline := r.workers.StartBudget()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()

	for r.job == nil { // The job server cannot take a submission back, so wait until the job is on Flink.
		if never, _ := r.find(ctx); never {
			return errors.Join(cause, r.notResumed())
		}
		if r.job == nil && gax.Sleep(ctx, retryWait) != nil {
			return errors.Join(cause, fmt.Errorf("job %s had not reached Flink when the shutdown timeout ended, and may yet: %s", r.name, r.howToEnd()))
		}
	}
	var unfinished error
	if cause == nil {
		r.awaitEnd(ctx, giveUp)
		if r.groupsWait() && r.named == nil && !r.readersEnded {
			unfinished = errStopTimedOut
		} else if unfinished = r.finish(ctx, giveUp); unfinished == nil {
			return r.unlessUndrained()
		}
	}
	state, err := r.job.Cancel(ctx)
	timedOut := errors.Is(unfinished, errStopTimedOut)
	switch {
	case state == Finished && cause == nil && r.named == nil && (timedOut || !r.HoldsAcked):
		return nil
	case err != nil && !errors.Is(err, ErrUnknown):
		err = fmt.Errorf("job %s could not be stopped within the shutdown timeout (%w): %s", r.name, err, r.howToEnd())
		return errors.Join(cause, err, r.stranded(ctx, state, time.Time{}))
	}
	if stranded := r.stranded(ctx, state, giveUp); stranded != nil {
		return errors.Join(cmp.Or(cause, r.withLikelyCause(unfinished)), stranded)
	}
	if state == Failed && unfinished != nil && r.origin.Exact && !r.keepsState() {
		return fmt.Errorf("job %s failed during its drain (%w), so the next job may count again what this one wrote and did not ack", r.name, unfinished)
	}
	if timedOut && state != Finished {
		return fmt.Errorf("%w, so what it had in flight was handed back", unfinished)
	}
	return cause // A job that was between attempts had nothing in flight.
}

// withLikelyCause adds to a stop that ran out of time what is known to slow one.
func (r *supervisor) withLikelyCause(unfinished error) error {
	switch {
	case !errors.Is(unfinished, errStopTimedOut):
		return unfinished
	case r.inARow > 0 && r.checkpoints < r.checkpointsAtFailure+progressCheckpoints:
		return fmt.Errorf("%w, just after a failure (%v)", unfinished, r.explain(r.lastFailure.Trace).Error())
	case r.origin.Exact && !r.keepsState() && r.continues():
		return fmt.Errorf("%w: a job that was resumed reads for 11 s or more before it can be drained, so stop it later, or raise that timeout", unfinished)
	default:
		return unfinished
	}
}

// awaitEnd waits for the readers of a run that is [supervisor.ending], for up
// to two thirds of the time that is left.
func (r *supervisor) awaitEnd(ctx context.Context, giveUp time.Time) {
	ctx, cancel := context.WithTimeout(ctx, time.Until(giveUp)*2/3)
	defer cancel()
	for r.ending() && !r.readersEnded && gax.Sleep(ctx, retryWait) == nil {
		r.readersEnded, _ = r.job.Reached(ctx, worker.EndOfTime) // After an error the loop asks again.
	}
}

func (r *supervisor) unlessUndrained() error {
	if r.AtStop != Drain || !r.keepsState() {
		return nil
	}
	return fmt.Errorf("job %s was not drained, since its state is that of an earlier release, but has kept that state: start it again as it is, and it will be drained within a minute", r.name)
}

func (r *supervisor) howToEnd() string {
	if r.named != nil {
		return "start it again under its name, which attaches to it if it runs"
	}
	return "if it runs, end it there with flink stop --drain"
}

var errStopTimedOut = errors.New("the job did not finish within the shutdown timeout")

func (r *supervisor) finish(ctx context.Context, giveUp time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	for {
		if state, _ := r.job.State(ctx); state.Ended() {
			return fmt.Errorf("the job had ended as %s", state)
		}
		// Flink refuses a stop until every task is running. Only a job that holds
		// results of acked messages has to wait for that.
		err := r.askToFinish(ctx)
		switch {
		case err == nil:
			return nil
		case ctx.Err() == nil && !r.HoldsAcked && !errors.Is(err, errNotFound):
			return err
		case gax.Sleep(ctx, retryWait) != nil:
			return errStopTimedOut
		}
	}
}

func (r *supervisor) askToFinish(ctx context.Context) error {
	if r.named == nil {
		savepoint, err := r.job.Stop(ctx, true, r.cluster.checkpoints)
		if err == nil {
			// Nothing is left in a drained job's savepoint, so no harm is done if it stays.
			_, _ = r.cluster.begin(ctx, "/savepoint-disposal", map[string]string{"savepoint-path": savepoint})
		}
		return err
	}
	drain := !r.keepsState()
	savepoint, err := r.job.Stop(ctx, drain, r.named.Savepoints(r.named.run, drain))
	if err == nil && !drain {
		logs.Info("the job's state is kept, and its next start goes on from there", "job", r.name, "savepoint", savepoint)
	}
	return err
}

// stranded returns a [ResumeError] that says where the results of acked
// messages are, for a job that Run did not drain. Resuming from any checkpoint
// but the last would lose some, so it waits for Flink's cache to be renewed, if
// that can be done by waitUntil.
func (r *supervisor) stranded(ctx context.Context, state State, waitUntil time.Time) error {
	if r.named != nil {
		return r.strandedByName(ctx, state, waitUntil)
	}
	if !r.HoldsAcked {
		return nil
	}
	return r.strandedOnFlink(ctx, state, waitUntil)
}

func (r *supervisor) strandedOnFlink(ctx context.Context, state State, waitUntil time.Time) error {
	waited := time.Until(waitUntil) > CheckpointsLag && gax.Sleep(ctx, CheckpointsLag) == nil
	stored, err := r.job.Checkpoints(ctx)
	sure, latest := waited && err == nil, cmp.Or(stored.Latest, r.checkpoint)

	const held = "results of acked messages that are not yet written"
	switch {
	case state == Finished && sure && stored.Savepoint != "": // Flink does not tell whether its stop was a drain.
		return resumeFrom(stored.Savepoint, "unless it was stopped with --drain, "+held+" are in a savepoint")
	case state == Finished:
		return &ResumeError{err: fmt.Errorf("unless it was stopped with --drain, %s are in a savepoint: %s the savepoint that the stop wrote", held, resumeIt)}
	case sure && latest == "":
		return nil
	case sure:
		return resumeFrom(latest, held+" are in a checkpoint")
	default:
		directory := r.folder() + "/" + r.job.ID
		return &ResumeError{Directory: directory, err: fmt.Errorf(
			"%s may be in a checkpoint: once the job has ended without a drain, %s and the highest chk-N in %s%s",
			held, resumeIt, directory, ifNone(r.ResumeFrom))}
	}
}

func ifNone(resumedFrom string) string {
	if resumedFrom == "" {
		return ""
	}
	return " or, if there is none, " + resumedFrom
}

// notResumed returns the outcome of a stop before the job started. For a job
// that was to resume from a checkpoint, nil would say that the checkpoint is no
// longer needed. So that is an error, unless the job's name leads to the
// checkpoint.
func (r *supervisor) notResumed() error {
	if r.ResumeFrom == "" || r.JobName != "" || r.submission != nil && r.named != nil {
		return nil
	}
	return resumeFrom(r.ResumeFrom, "the job was stopped before it started")
}

// A ResumeError says where a job left the results of acked messages.
// pipelines.ResumeError documents its fields.
type ResumeError struct {
	Checkpoint, Directory string

	err error
}

func (e *ResumeError) Error() string {
	if e.err == nil {
		return "the job must be resumed from " + cmp.Or(e.Checkpoint, e.Directory)
	}
	return e.err.Error()
}

// Unwrap returns why the job ended.
func (e *ResumeError) Unwrap() error { return e.err }

func resumeFrom(checkpoint, why string) error {
	return &ResumeError{Checkpoint: checkpoint, err: fmt.Errorf("%s: %s %s", why, resumeIt, checkpoint)}
}

const resumeIt = "run the same pipeline with Flink.ResumeFrom"
