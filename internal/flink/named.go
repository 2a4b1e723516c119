package flink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink/history"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// handOverPatience is how long a job that the job server has taken may need to
// reach Flink.
const handOverPatience = 2 * time.Minute

// A namedRun is the run of a named job that a supervisor follows.
type namedRun struct {
	*history.History
	run *history.Run
	// unlock frees the name's lock. Call it once the job is on Flink, where other
	// submitters will find it.
	unlock func()
}

// settle gives r its name, if it can have one, and what it starts from. For a
// named job, the context that it returns ends with the name's lock.
func (r *supervisor) settle(ctx context.Context, server *jobservice.Server) (context.Context, error) {
	// A job that is not exact and keeps no state runs without a name, unless an
	// earlier job has left state under its default name, which must not be passed
	// over.
	if r.name = cmp.Or(r.JobName, r.DefaultName); r.name == "" || r.JobName == "" && r.Exact == nil && r.AtStop != Keep && !r.hasState(ctx, r.name) {
		return ctx, r.planUnnamed()
	}
	locked, err := r.takeName(ctx, server)
	if r.JobName != "" || r.AtStop == Keep || !errors.Is(err, history.ErrUnusable) || r.hasState(ctx, r.name) {
		return locked, err
	}
	logs.Warn("the job runs without a name: its results are exact through failures, but a stop drains it, and a second start would be a second job", "why", err.Error())
	r.named.release()
	return ctx, r.planUnnamed()
}

// lookPatience bounds a look at a folder that the job may not need.
const lookPatience = 10 * time.Second

// warnOfOtherState warns, at a fresh start, of other jobs that seem to read the
// same subscription and have state. A job leaves its state behind if its name
// changes, as when it is given one or reads other subscriptions.
func (r *supervisor) warnOfOtherState(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	for _, prefix := range r.NamePrefixes {
		names, _ := history.Names(ctx, r.cluster.checkpoints, prefix, r.Connection) // The warning is only advice, so an error is ignored.
		for _, name := range names {
			if name != r.name && r.hasState(ctx, name) {
				logs.Warn("another job that seems to read this subscription runs, or has kept results of acked messages; to have those written, run it as it was and "+howToDrain,
					"job", r.name, "other", name)
			}
		}
	}
}

// hasState reports whether a job of that name is known to run, or to have left state.
func (r *supervisor) hasState(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, lookPatience)
	defer cancel()
	running, ended, _ := r.cluster.namesakes(ctx, name) // If Flink does not answer, the submission fails too.
	var last *history.Run
	h, err := history.Open(ctx, r.cluster.checkpoints, name, r.Connection)
	if err == nil {
		defer h.Close()
		last, err = h.Last(ctx)
	}
	if err != nil || last.Number == 0 { // Go by Flink's list: an earlier submitter may have had a record that this one cannot read.
		return len(running) > 0 || len(ended) > 0 && r.Exact != nil
	}
	from, err := h.After(ctx, last)
	return len(running) > 0 || err != nil || from.Checkpoint != ""
}

// release frees the name's lock and closes its history. n may be nil.
func (n *namedRun) release() {
	if n != nil {
		n.unlock()
		n.Close()
	}
}

// takeName attaches r to the running job of its name, or else settles what the
// next run starts from. It holds the name's lock until r.named.unlock is called,
// and the context that it returns ends with that.
func (r *supervisor) takeName(ctx context.Context, server *jobservice.Server) (locked context.Context, err error) {
	unreachable := func(err error) error {
		err = fmt.Errorf("job %s keeps its record in the cluster's checkpoint directory, %s, which this process must be able to read and write: %w", r.name, r.cluster.checkpoints, err)
		if errors.Is(err, history.ErrUnusable) {
			return errs.Permanent(err)
		}
		return err
	}
	if r.cluster.beamsBackend() == "" {
		return nil, unreachable(fmt.Errorf("%w, since the cluster's state.backend.type is %q, and not hashmap or rocksdb", history.ErrUnusable, r.cluster.backend))
	}
	h, err := history.Open(ctx, r.cluster.checkpoints, r.name, r.Connection)
	if err != nil {
		return nil, unreachable(err)
	}
	r.named = &namedRun{History: h, unlock: func() {}}
	locked, unlock, err := h.Lock(ctx)
	if err != nil {
		return nil, unreachable(err)
	}
	r.named.unlock = unlock

	switch shared, err := h.Shared(locked, func(savepoint string) error { return r.cluster.dispose(locked, savepoint) }); {
	case err != nil:
		return nil, unreachable(err)
	case !shared:
		return nil, unreachable(fmt.Errorf("%w, since Flink cannot delete a file that was written there from here: mount the cluster's storage at that path, as a user who shares its files", history.ErrUnusable))
	}
	last, err := h.Last(locked)
	if err != nil {
		return nil, unreachable(err)
	}
	running, err := r.awaitHandOver(locked, server, h.Arrived(locked, last))
	switch {
	case err != nil:
		return nil, err
	case running != nil && r.JobName == "" && last.Resources != nil && !slices.Equal(last.Resources, r.Resources):
		return nil, errs.Permanent(fmt.Errorf("job %s, which is named after its subscriptions, runs with %q, and this pipeline has %q: stop that job first, or give this one a subscription of its own",
			r.name, last.Resources, r.Resources))
	case running != nil && r.mustReplace(last):
		if !ackedByReceipts(last.Layout) {
			if err := r.startFrom(last.At("")); err != nil {
				return nil, errs.Permanent(err)
			}
		}
		logs.Info("cancelling the job that runs, which has another release or other settings; it goes on from what it has stored", "job", r.name, "id", running.ID)
		if _, err := running.Cancel(locked); err != nil {
			return nil, fmt.Errorf("cancelling job %s: %w", r.name, err)
		}
		if _, err := r.awaitHandOver(locked, server, true); err != nil {
			return nil, err
		}
	case running != nil:
		return locked, errs.Permanent(r.attach(running, last))
	}
	return locked, r.planRun(locked, last)
}

// mustReplace reports whether a run's job must be cancelled and submitted
// again, and not attached to: it needs workers of another version, or is exact
// and has other settings. Cancelling an exact job repeats no result.
func (r *supervisor) mustReplace(run *history.Run) bool {
	return run.Number > 0 && run.Workers != history.Workers || run.From.Exact && (run.Parallelism != max(r.Parallelism, 1) || run.ReadsOn != r.ReadsOn)
}

// awaitHandOver returns the running job of r's name, or nil if there is none.
// It waits for a job that is on its way from the job server to Flink, as after
// a submitter that died just after submitting.
//
// If the last run has arrived on Flink, no job is on its way, whatever the job
// server says. The job server reports a job as running for ever if it failed
// after its submitter had gone.
func (r *supervisor) awaitHandOver(ctx context.Context, server *jobservice.Server, arrived bool) (*Handle, error) {
	for began := time.Now(); ; {
		// The job server is asked first, so that a job cannot pass between the two unseen.
		id, taken, err := server.Find(ctx, r.name)
		if err != nil {
			return nil, err
		}
		running, ended, err := r.cluster.namesakes(ctx, r.name)
		r.earlier = ended
		switch {
		case err != nil:
			return nil, fmt.Errorf("asking Flink whether job %s runs: %w", r.name, err)
		case len(running) > 1:
			return nil, errs.Permanent(fmt.Errorf("%d jobs named %s run on Flink: end all but one with flink stop --drain", len(running), r.name))
		case len(running) == 1:
			if taken { // A job server that has restarted does not know the job.
				r.result.Add(server, id)
			}
			return running[0], nil
		case !taken || arrived:
			return nil, nil
		case time.Since(began) > handOverPatience:
			return nil, fmt.Errorf("the job server has a job named %s that has not reached Flink in %v: restart the job server", r.name, handOverPatience)
		}
		if err := gax.Sleep(ctx, retryWait); err != nil {
			return nil, err
		}
	}
}

func (r *supervisor) attach(job *Handle, run *history.Run) error {
	if run.Number == 0 {
		return fmt.Errorf("a job named %s runs on Flink, but %s has no record of it: choose another name, or end that job with flink stop --drain", r.name, r.named.Folder)
	}
	if err := r.startFrom(run.At(run.From.Checkpoint)); err != nil {
		return err
	}
	r.job, r.attached, r.named.run = job, true, run
	return nil
}

// record stores the planned run.
func (r *supervisor) record(ctx context.Context) error {
	run := r.named.run
	run.Pool, run.OwnPool = r.pool, r.WorkerPool == ""
	if err := r.named.Add(ctx, run); err != nil {
		return fmt.Errorf("recording the start of job %s in %s: %w", r.name, r.named.Folder, err)
	}
	return nil
}

// markIfUnused lets the next run start where this one did, if this one has
// ended before its first checkpoint.
func (r *supervisor) markIfUnused(ctx context.Context) {
	if r.named == nil || r.attached || r.checkpoints > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if err := r.named.MarkUnused(ctx, r.named.run); err != nil {
		logs.Warn("cannot record that the job ended before its first checkpoint", "job", r.name, "error", err)
	}
}

// strandedByName is [supervisor.stranded] for a named job. It looks in the
// job's folder, which unlike Flink's REST API is always up to date.
func (r *supervisor) strandedByName(ctx context.Context, state State, waitUntil time.Time) error {
	if state == Canceled || state == Failed {
		r.markIfUnused(ctx)
	}
	from, err := r.named.After(ctx, r.named.run)
	switch {
	case state == Finished && err == nil:
		logs.Info("the job has finished, as when another submitter of its name stops it", "job", r.name)
		return nil
	case state == Finished: // Someone else has stopped it, and only Flink knows where that savepoint is.
		return r.strandedOnFlink(ctx, state, waitUntil)
	case !r.HoldsAcked, err == nil && from.Checkpoint == "":
		return nil
	}
	resume := &ResumeError{Directory: r.named.Checkpoints(r.named.run)}
	if err == nil && state.Ended() {
		resume.Checkpoint, resume.Directory = from.Checkpoint, ""
	}
	resume.err = fmt.Errorf("results of acked messages that are not yet written are in a checkpoint: start job %s again, and it goes on from %s", r.name, cmp.Or(resume.Checkpoint, resume.Directory))
	return resume
}
