package flink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink/history"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// This file settles what a run starts from, and whether the pipeline fits that.
// A job keeps the steps and the slots of its fresh start until it is drained.

// planRun plans the run that follows last, which has ended: what it starts
// from, and what its record will say.
func (r *supervisor) planRun(ctx context.Context, last *history.Run) error {
	from, err := r.named.After(ctx, last)
	if ackedByReceipts(last.Layout) && !errors.Is(err, history.ErrRecordGone) {
		from, err = history.Afresh(), nil
	}
	// A process manager restarts us with the same command line, so a checkpoint
	// given by hand counts only once.
	given := r.ResumeFrom
	if given == last.Adopted || samePath(given, from.Checkpoint) {
		given = ""
	}
	switch unsure := errors.Is(err, history.ErrUnsure); {
	case unsure && given == "":
		return errs.Permanent(fmt.Errorf("job %s cannot be resumed: %w. Give its savepoint with Flink.ResumeFrom; or, if it was drained, delete %s to start afresh",
			r.name, err, r.named.Folder))
	case errors.Is(err, history.ErrRecordGone):
		return errs.Permanent(err)
	case err != nil && !unsure:
		return err
	case given != "" && from.Layout != nil:
		return errs.Permanent(fmt.Errorf("job %s has state of its own in %s, which Flink.ResumeFrom would strand: leave that out, or move %s away",
			r.name, from.Checkpoint, r.named.Folder))
	case given != "":
		from = history.Origin{Checkpoint: given, Series: cmp.Or(seriesIn(given), last.From.Series, history.Afresh().Series)}
	}
	if err := r.startFrom(from); err != nil {
		return errs.Permanent(err)
	}
	r.named.run = &history.Run{
		Number: last.Number + 1, Workers: history.Workers, From: r.origin, Adopted: cmp.Or(r.ResumeFrom, last.Adopted),
		Layout: append(slices.Clone(r.Layout), fmt.Sprintf(parallelismLine, r.firstParallelism)), Types: r.Types,
		Parallelism: max(r.Parallelism, 1), ReadsOn: r.ReadsOn, Resources: r.Resources,
	}
	return nil
}

// planUnnamed is planRun for a job with no name, whose series is in the paths of its checkpoints.
func (r *supervisor) planUnnamed() error {
	if r.named, r.name = nil, "beampubsub-"+history.Afresh().Series; r.AtStop == Keep {
		return errs.Permanent(errors.New("pipelines.AtStop(pipelines.KeepWindows) needs a job with --job_name or Flink.JobName, by which the next start finds its state"))
	}
	return r.startFrom(history.Origin{Checkpoint: r.ResumeFrom, Series: cmp.Or(seriesIn(r.ResumeFrom), history.Afresh().Series)})
}

// An exact job that has no name keeps its checkpoints in a folder named
// seriesFolder plus its series.
const seriesFolder = "/beampubsub-series-"

var seriesPattern = regexp.MustCompile(seriesFolder + `(\w+)/`)

func seriesIn(checkpoint string) string {
	if match := seriesPattern.FindStringSubmatch(checkpoint); match != nil {
		return match[1]
	}
	return ""
}

// samePath allows for Flink's writing file:/ where it was given file:///.
func samePath(a, b string) bool {
	short := strings.NewReplacer("file:///", "/", "file:/", "/")
	return short.Replace(a) == short.Replace(b)
}

// parallelismLine ends a stored layout. It has the parallelism of the fresh start.
const parallelismLine = "parallelism %d"

// startFrom sets the job's origin. It returns an error if the pipeline does not
// fit the state there.
func (r *supervisor) startFrom(from history.Origin) error {
	r.origin, r.checkpoint, r.firstParallelism = from, from.Checkpoint, max(r.Parallelism, 1)
	if len(from.Layout) == 0 {
		r.origin.Exact = r.Exact != nil && !r.assumesPlain
		return nil
	}
	last := len(from.Layout) - 1
	_, _ = fmt.Sscanf(from.Layout[last], parallelismLine, &r.firstParallelism) // Every stored layout ends with this line.
	difference := differenceOf(from.Layout[:last], r.Layout)
	if from.Types != nil { // Records from release a0ed2ce have no types.
		difference = cmp.Or(difference, differenceOf(from.Types, r.Types))
	}
	if from.Exact && r.Exact == nil {
		difference = "it had exact results, which this pipeline has not: they are off, or it has no grouping and no state"
	}
	if r.Parallelism > 1 && !r.canRescale() {
		difference = cmp.Or(difference, "it began at parallelism 1, without the steps that let an exact job be rescaled")
	}
	if difference != "" {
		return r.misfit(difference)
	}
	return nil
}

// canRescale reports whether the series can go on at another parallelism. It
// cannot if it began at parallelism 1 without the exact steps, since its
// checkpoints then have the impulse in one task with the next step.
func (r *supervisor) canRescale() bool { return r.origin.Exact || r.firstParallelism > 1 }

func differenceOf(stored, ours []string) string {
	line := func(lines []string, i int) string {
		if i < len(lines) {
			return lines[i]
		}
		return "nothing more"
	}
	for i := range max(len(stored), len(ours)) {
		if line(stored, i) != line(ours, i) {
			return fmt.Sprintf("it had: %s\nand now has: %s", line(stored, i), line(ours, i))
		}
	}
	return ""
}

const howToDrain = "stop it with pipelines.AtStop(pipelines.FireWindows)"

func (r *supervisor) misfit(difference string) error {
	name := r.name
	if r.JobName == "" {
		name += ", which is named after its subscriptions"
	}
	return fmt.Errorf("this pipeline does not fit the state of job %s, since %s\n"+
		"Either run the pipeline as it was, drain it (%s), and then start this one; "+
		"or give this one another name (--job_name or Flink.JobName), which leaves that state unwritten; or, to give up what the state holds, end the job and delete %s",
		name, difference, howToDrain, r.named.Folder)
}

// unmapped is what Flink says of a checkpoint that has state for which the graph has no step.
const unmapped = "Cannot map checkpoint/savepoint state"

// unmappedState returns the error for such a checkpoint. It takes the place of
// Flink's own advice, which is to drop that state.
func (r *supervisor) unmappedState() error {
	const why = "Flink finds no step for some of it"
	if r.origin.Layout != nil {
		return r.misfit(why)
	}
	return fmt.Errorf("this pipeline does not fit the state in %s, since %s: resume it with the build that wrote it, drain that job, and then start this one afresh", r.checkpoint, why)
}

// guessedWrong reports whether the job failed because a checkpoint that was
// given by hand was taken for an exact job's, and is not. Only Flink can tell:
// no checkpoint fits both kinds of graph, so the wrong one fails to start.
func (r *supervisor) guessedWrong(err error) bool {
	failure, failed := errors.AsType[*jobservice.JobError](err)
	return failed && strings.Contains(failure.Trace, unmapped) && r.origin.Exact && r.origin.Layout == nil && !r.attached
}

// groupsWait reports whether the job is an exact one of release a0ed2ce, whose
// groups wait for a checkpoint before they are written. Beam's runner spins for
// ever if a drain finds such a group waiting. So the readers must end by
// themselves, which lets checkpoints go on until no group waits.
func (r *supervisor) groupsWait() bool { return r.RemovesRedeliveries && !r.origin.Exact }

// ending reports whether this run's only purpose is to end a job whose groups
// wait, since no stop could drain it.
func (r *supervisor) ending() bool {
	return r.groupsWait() && !r.attached && (r.AtStop == Drain || r.named == nil)
}

// keepsState reports whether a stop writes a savepoint in place of draining.
func (r *supervisor) keepsState() bool {
	// Readers that have ended would not read again, so their state is not worth keeping.
	return r.named != nil && !r.readersEnded && (r.AtStop == Keep || r.AtStop == 0 && r.origin.Exact || r.groupsWait())
}

// announce says what the job starts from.
func (r *supervisor) announce() {
	switch {
	case r.attached:
		logs.Info("attached to the running job, which keeps the settings that it was submitted with", "job", r.name, "id", r.job.ID)
	case r.checkpoint == "":
		logs.Info("starting the job afresh", "job", r.name)
	default:
		logs.Info("resuming the job", "job", r.name, "from", r.checkpoint)
	}
	switch {
	case r.ending():
		logs.Warn("this job's state is that of an earlier release, which no stop can drain, so it is drained now and then started afresh", "job", r.name)
	case r.groupsWait():
		logs.Warn("this job's state is that of an earlier release, so it goes on as it was: its rows have no parts, and late messages are moved; to drain it and start afresh, start it with pipelines.AtStop(pipelines.FireWindows)", "job", r.name)
	case r.Exact != nil && !r.origin.Exact:
		logs.Warn("this job's state is that of a job without exact results, so it goes on as it was; it gains them at its next fresh start, which follows a drain", "job", r.name)
	}
}
