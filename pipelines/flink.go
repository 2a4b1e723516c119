package pipelines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/flink"
)

// Flink says where and how [OnFlink] runs a pipeline. Only JobEndpoint is needed.
type Flink struct {
	// JobEndpoint is the HOST:PORT of Beam's job server for the cluster.
	JobEndpoint string
	// WorkerPool is the HOST:PORT at which each task manager finds its
	// [ServeWorkers]. By default the workers run in this process, which only
	// task managers on this host can reach.
	WorkerPool string
	// RESTURL is the address of Flink's REST API, through which the job is
	// watched and stopped. By default it is the one that the job server uses.
	RESTURL string
	// Parallelism is the number of subtasks, each of which reads. The default is 1.
	Parallelism int
	// CheckpointInterval is 5 s by default. A message whose results rest in
	// Flink is acked after one to two intervals.
	CheckpointInterval time.Duration
	// ResumeFrom is the checkpoint that the error of an earlier run of the same
	// pipeline named. A named job needs it only to adopt state from elsewhere.
	ResumeFrom string
	// JobName makes the job the only one of that name on the cluster. [Run]
	// attaches to it if it runs, resumes it from its last checkpoint if it does
	// not, and otherwise starts it. The name's record is kept in the cluster's
	// checkpoint directory, which this process must be able to read and write.
	JobName string
}

// A job's name is also a folder's, on any file system.
var jobName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

func jobNameSetting() string { return errs.Setting("Flink.JobName", "--job-name") }

// A ResumeError says that a job on Flink has ended, or may yet, with results of
// acked messages in a checkpoint. Starting it afresh would lose them. Find it in
// [Run]'s error with errors.As.
type ResumeError struct {
	// Checkpoint is the value for [Flink.ResumeFrom], which a named job does not
	// need. It is empty if Flink could not tell in time which is the last.
	Checkpoint string
	// Directory is set in place of Checkpoint if the job may have checkpoints: the
	// last is the highest chk-N in it. If neither is set, someone else stopped the
	// job, and has its savepoint.
	Directory string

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

const (
	minCheckpointInterval = 100 * time.Millisecond
	// A reader takes a minute without a commit to mean that checkpoints are off, and waits.
	maxCheckpointInterval = 20 * time.Second
)

// OnFlink makes [Run] submit the pipeline to a Flink cluster, and stay with it.
//
// Flink restarts a failed job from its last checkpoint, so source.Read may be
// followed by a shuffle. When Run's context ends the job is stopped as
// [AtStop] says. If it ends in any other way while Flink holds results of
// acked messages, the error is a [ResumeError].
func OnFlink(f Flink) Option {
	return func(s *settings) { s.flink = &f }
}

// Validate reports the first field that is wrong. [Run] calls it too.
func (f Flink) Validate() error {
	rest, restErr := url.Parse(f.RESTURL)
	switch {
	case !isHostPort(f.JobEndpoint):
		return fmt.Errorf("the job endpoint %q must be the HOST:PORT of Beam's job server", f.JobEndpoint)
	case f.WorkerPool != "" && !isHostPort(f.WorkerPool):
		return fmt.Errorf("the worker pool %q must be a HOST:PORT, as each task manager sees it", f.WorkerPool)
	case f.RESTURL != "" && (restErr != nil || rest.Host == "" || rest.Scheme != "http" && rest.Scheme != "https"):
		return fmt.Errorf("the address %q of Flink's REST API must be like http://HOST:8081", f.RESTURL)
	case f.Parallelism < 0 || f.Parallelism > worker.MaxParallelism:
		return fmt.Errorf("the parallelism %d must be 1 to %d", f.Parallelism, worker.MaxParallelism)
	case f.CheckpointInterval != 0 && (f.CheckpointInterval < minCheckpointInterval || f.CheckpointInterval > maxCheckpointInterval):
		return fmt.Errorf("the checkpoint interval %v must be %v to %v, since acks wait for checkpoints", f.CheckpointInterval, minCheckpointInterval, maxCheckpointInterval)
	case f.JobName != "" && !jobName.MatchString(f.JobName):
		return fmt.Errorf("the job name %.200q must be a letter or digit, and then up to 99 letters, digits, dots, dashes and underscores", f.JobName)
	}
	return nil
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && host != "" && port != ""
}

// suits reports why the pipeline cannot run with these settings.
func (f Flink) suits(plan *ackplan.Plan, keepState bool) error {
	if plan.RemovesRedeliveries() && f.JobName == "" {
		return fmt.Errorf("%s keeps state from one run to the next, so it needs %s", errs.Setting("source.RemoveRedeliveries", "--exact"), jobNameSetting())
	}
	// Beam's runner spins for ever if a drain finds a group that awaits a checkpoint.
	// Readers that end by themselves let checkpoints go on until none does.
	if plan.RemovesRedeliveries() && !keepState {
		return errors.New(errs.Setting(
			"a job with source.RemoveRedeliveries cannot be drained at a stop: leave out pipelines.AtStop; to fire its windows, run it with source.StopWhenIdle or source.StopAfter",
			"a job with --exact cannot be drained at a stop: leave out --at-stop; to fire its windows, run it with --until-idle"))
	}
	for _, source := range plan.Sources {
		switch read := source.Describe(); {
		case f.JobName != "" && read.OfTopic:
			return fmt.Errorf("a read of a topic makes a new subscription at each start, so a job with %s would miss messages: read a subscription", jobNameSetting())
		case keepState && read.WithReceipts:
			return fmt.Errorf("messages of %s are acked by receipts, so a savepoint would hold what is also delivered again, and count it twice: use %s, or let the stop fire its windows",
				read.Name, errs.Setting("source.Read with source.RemoveRedeliveries", "--exact"))
		}
	}
	return nil
}

func runOnFlink(ctx context.Context, plan *ackplan.Plan, cfg settings) error {
	f := *cfg.flink
	if err := f.Validate(); err != nil {
		return errs.Permanent(fmt.Errorf("pipelines.OnFlink: %w", err))
	}
	keepState := cfg.atStop == KeepWindows || cfg.atStop == 0 && plan.RemovesRedeliveries()
	if err := f.suits(plan, keepState); err != nil {
		return errs.Permanent(err)
	}
	workers := worker.NewJob(cfg.shutdownTimeout)
	err := flink.Run(ctx, plan.Pipeline, workers, flink.Settings{
		JobEndpoint: f.JobEndpoint, WorkerPool: f.WorkerPool, RESTURL: f.RESTURL,
		Parallelism: f.Parallelism, CheckpointInterval: f.CheckpointInterval, ResumeFrom: f.ResumeFrom,
		JobName: f.JobName, KeepState: keepState, Layout: plan.Layout(),
		Exact: plan.RemovesRedeliveries(), ForeignStreams: plan.ForeignStreams(),
		ReadsOn:  slices.ContainsFunc(plan.Sources, func(s ackplan.Source) bool { return !s.Describe().EndsByItself }),
		Restarts: cfg.restarts, HoldsAcked: plan.HoldsAcked,
	})
	if err == nil {
		finish(ctx, plan, workers)
	}
	if resume, ok := errors.AsType[*flink.ResumeError](err); ok {
		return jobservice.Summarize(&ResumeError{Checkpoint: resume.Checkpoint, Directory: resume.Directory, err: err})
	}
	return err
}
