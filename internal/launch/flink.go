package launch

import (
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

// Flink has the fields of pipelines.Flink, which documents them.
type Flink struct {
	JobEndpoint, WorkerPool, RESTURL string
	Parallelism                      int
	CheckpointInterval               time.Duration
	ResumeFrom, JobName              string
}

// A job's name is also a folder's, on any file system.
var jobName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

const (
	minCheckpointInterval = 100 * time.Millisecond
	// A reader takes a minute without a commit to mean that checkpoints are off, and waits.
	maxCheckpointInterval = 20 * time.Second
)

// Validate reports the first field that is wrong.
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
		return errors.New("source.RemoveRedeliveries keeps state from one run to the next, so it needs --job_name or Flink.JobName")
	}
	// Beam's runner spins for ever if a drain finds a group that awaits a checkpoint.
	// Readers that end by themselves let checkpoints go on until none does.
	if plan.RemovesRedeliveries() && !keepState {
		return errors.New("a job with source.RemoveRedeliveries cannot be drained at a stop: leave out pipelines.AtStop; to fire its windows, run it with source.StopWhenIdle or source.StopAfter")
	}
	for _, source := range plan.Sources {
		if f.JobName != "" && source.Describe().OfTopic {
			return errors.New("a read of a topic makes a new subscription at each start, so a job with --job_name or Flink.JobName would miss messages: read a subscription")
		}
	}
	return nil
}

func (f Flink) run(ctx context.Context, plan *ackplan.Plan, cfg settings, result *jobservice.Result) error {
	keepState := cfg.AtStop == KeepWindows || cfg.AtStop == 0 && plan.RemovesRedeliveries()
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
	}, result)
	if err == nil {
		finish(ctx, plan, workers, nil)
	}
	return err
}
