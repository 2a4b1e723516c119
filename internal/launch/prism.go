package launch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/read/progress"
	"github.com/beampubsub/beampubsub/internal/statedir"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

const (
	// cancelGrace lets the runner hear of the cancel even when the closes have used up the budget.
	cancelGrace = 100 * time.Millisecond
	// windDown is how long a job that will do no more work is given to end by itself.
	// Prism frees a job's memory only if the job ends by itself.
	windDown = 500 * time.Millisecond
)

// Prism counts a bundle's output only after it has let the next step have it. If that step
// is quicker, the count of elements can touch zero, which Prism takes for the job's end.
var errEndedEarly = errors.New("the embedded runner ended the job while it was still reading, through no fault of the pipeline")

func runOnPrism(ctx context.Context, plan *ackplan.Plan, cfg settings, state *statedir.Job, result *jobservice.Result) error {
	server, err := jobservice.Prism()
	if err != nil {
		return err
	}
	lasting, restarted := new(worker.Lasting), false
	table := &rows.Table{Steps: plan.Rows, Record: progress.New(plan.Progress), ID: progress.NewID()}
	if state.Path != "" {
		table.Record.Open(state.Path)
	}
	var job *worker.Job
	// stuck is the last failure, if the job has few delivery attempts left to get past it.
	var stuck error
	err = lifecycle.Loop(ctx, cfg.restarts, func() lifecycle.Outcome {
		job = worker.NewJob(cfg.shutdownTimeout)
		job.Inherit(lasting)
		if stuck != nil {
			health.NoteStuck(stuck, job.Progressed)
		}
		table.Record.BeginRun()
		running, err := server.Submit(table.Attach(job.Attach(context.WithoutCancel(ctx))), plan.Pipeline, jobservice.Options{})
		if err == nil {
			result.Add(server, running.ID())
			err = follow(ctx, running, plan, job)
		}
		if err == nil {
			finish(ctx, plan, job, state.Stopped(ctx.Err() == nil, restarted))
		}
		restarted = true
		_, failed := errors.AsType[*jobservice.JobError](err)
		if failed && plan.AssertsAtEnd && job.Progressed() && !errs.IsPermanent(err) {
			err = errs.Permanent(fmt.Errorf("%w; it is not restarted, since its assertions would miss the messages that were acked: to test restarts, publish the results and check the topic", err))
		}
		if stays := job.HoldsLastAttempts() || stuck != nil; stays && !job.Progressed() {
			stuck = err
		} else {
			stuck = nil
		}
		return lifecycle.Outcome{Err: err, Failed: failed, Progressed: job.Progressed(), Stays: stuck != nil}
	})
	abandoned := lasting.Close(cfg.shutdownTimeout)
	if state.Path != "" && job != nil {
		abandoned = errors.Join(abandoned, closeRecord(table.Record, state.Path, job, err == nil && abandoned == nil))
	}
	return jobservice.Summarize(err, abandoned)
}

// closeRecord closes the progress record, within what is left of the stop's budget.
func closeRecord(record *progress.Record, folder string, job *worker.Job, clean bool) error {
	closer := residue.ProgressRecord.Watch(folder, &shutdown.Closer{
		Name:     "the progress record in " + folder,
		Graceful: func(context.Context) error { return record.Close(clean) },
	})
	_, deadline := job.StartBudget()
	return worker.Overruns(closer.CloseWithin(max(time.Until(deadline), cancelGrace)))
}

// follow stays with one attempt until it has ended, and closes what it opened.
// Only a job that failed by itself gives a *jobservice.JobError.
func follow(ctx context.Context, running *jobservice.Submission, plan *ackplan.Plan, job *worker.Job) error {
	ended := func() error {
		err := running.Wait()
		if ctx.Err() != nil && job.CancelledCalls() && !plan.Bounded {
			err = nil // The stop cancelled calls, and failed their bundle only to hand its messages back.
		} else if err == nil && ctx.Err() == nil && job.Pulling() {
			err = errEndedEarly
		}
		return errors.Join(jobservice.Explain(err), job.Close())
	}
	select {
	case <-running.Done():
		return ended()
	case <-ctx.Done():
	}

	giveUp, deadline := job.Drain()
	if plan.AssertsAtEnd {
		// Assertions would judge only a part of the input, and a nil error would pass for a
		// test's success.
		job.Halt()
		endsBy(running, soon(giveUp)) // Prism races with itself if it is cancelled in the middle of a bundle.
		return errors.Join(fmt.Errorf("%w, so its assertions were not checked", ErrInterrupted), cutShort(running, job, deadline))
	}
	if plan.Bounded {
		// A bounded job has no read to stop, and could go on for hours.
		if endsBy(running, soon(giveUp)) {
			return ended()
		}
		return errors.Join(fmt.Errorf("%w, so some of its output may be missing: run it again, which repeats what it did write", ErrInterrupted), cutShort(running, job, deadline))
	}
	if (plan.NeedsHalt || handsBack(running, job, giveUp)) && settles(running, job, giveUp) && job.Halt() {
		endsBy(running, soon(giveUp))
		return cutShort(running, job, deadline)
	}
	if endsBy(running, giveUp) {
		return ended()
	}
	if abandoned := cutShort(running, job, deadline); abandoned != nil || running.Wait() == nil {
		return abandoned
	}
	return fmt.Errorf("the job did not finish what it had in flight within the shutdown timeout of %v, so that was handed back", job.Budget())
}

func soon(latest time.Time) time.Time { return time.Now().Add(min(windDown, time.Until(latest))) }

func endsBy(running *jobservice.Submission, deadline time.Time) bool {
	select {
	case <-running.Done():
		return true
	case <-time.After(time.Until(deadline)):
		return false
	}
}

// handsBack reports whether a reader has chosen to leave its windows open, before the job has ended.
func handsBack(running *jobservice.Submission, job *worker.Job, deadline time.Time) bool {
	select {
	case <-job.HandingBack():
		return true
	case <-running.Done():
	case <-time.After(time.Until(deadline)):
	}
	return false
}

// settles reports whether a job that is still running has, by the deadline,
// written and acked all but its open windows.
func settles(running *jobservice.Submission, job *worker.Job, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	go func() {
		select {
		case <-running.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	return job.AwaitSettled(ctx)
}

// cutShort ends a job, and returns the closes that it abandoned. The clients are
// closed while the job still runs, so that what they finish can still be acked.
func cutShort(running *jobservice.Submission, job *worker.Job, deadline time.Time) error {
	abandoned := job.Close()
	job.Halt()
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(cancelGrace))
	defer cancel()
	_ = running.Cancel(ctx) // The job's clients are gone, so it can do no more harm.
	return abandoned
}
