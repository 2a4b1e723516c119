package launch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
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
var jobName, notInJobName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`), regexp.MustCompile(`[^A-Za-z0-9._-]`)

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

// defaultName returns the name of a job that was given none, or "" if it can have none. It
// follows from nothing but the subscriptions, so that a changed pipeline finds the state that it must fit.
// It begins with the first of prefixes, which has one for each subscription.
//
// Folders have these names, so the way in which they are made must not change.
func defaultName(plan *ackplan.Plan) (name string, prefixes []string) {
	var lines []string
	for _, source := range plan.Sources {
		for _, s := range source.Subscriptions() {
			if s.Topic != "" {
				return "", nil
			}
			lines = append(lines, fmt.Sprintf("%q %q\n", s.Endpoint, s.Name))
			prefixes = append(prefixes, fmt.Sprintf("%.60s-", notInJobName.ReplaceAllString(names.ID(s.Name), "_")))
		}
	}
	if len(lines) == 0 {
		return "", nil
	}
	digest, prefixes := sha256.Sum256([]byte(strings.Join(distinct(lines), ""))), distinct(prefixes)
	return fmt.Sprintf("%s%x", prefixes[0], digest[:6]), prefixes
}

func distinct(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// run runs p on Flink. plain is the plan without the steps of an exact job, and run
// makes the exact plan too.
func (f Flink) run(ctx context.Context, p *beam.Pipeline, plain *ackplan.Plan, planning ackplan.Settings, cfg settings, result *jobservice.Result) error {
	job := flink.Settings{
		JobEndpoint: f.JobEndpoint, WorkerPool: f.WorkerPool, RESTURL: f.RESTURL,
		Parallelism: f.Parallelism, CheckpointInterval: f.CheckpointInterval, ResumeFrom: f.ResumeFrom,
		JobName: f.JobName, Restarts: cfg.restarts,
		AtStop: map[OpenWindows]flink.Stop{FireWindows: flink.Drain, KeepWindows: flink.Keep}[cfg.AtStop],
		Plain:  plain.Pipeline, HoldsAcked: plain.HoldsAcked, Layout: plain.Layout(), Types: append(append([]string{}, plain.Types()...), plain.Panes()...),
		RemovesRedeliveries: plain.RemovesRedeliveries(), ForeignStreams: plain.ForeignStreams(),
		ReadsOn: slices.ContainsFunc(plain.Sources, func(s ackplan.Source) bool { return !s.Describe().EndsByItself }),
	}
	if slices.ContainsFunc(plain.Sources, func(s ackplan.Source) bool { return s.Describe().OfTopic }) && (f.JobName != "" || job.AtStop == flink.Keep) {
		return errs.Permanent(errors.New("a read of a topic makes a new subscription at each start, so a job with --job_name or Flink.JobName, or one that keeps its state, would miss messages: read a subscription"))
	}
	for _, resource := range slices.Backward(plain.Resources()) { // Backward, so that Connection ends as the first resource's, which is a read's.
		job.Connection, job.Resources = resource.Connection, append(job.Resources, resource.Name)
	}
	job.Resources = distinct(job.Resources)
	job.DefaultName, job.NamePrefixes = defaultName(plain)
	planning.Exact = !cfg.Inexact || job.RemovesRedeliveries
	exact, err := ackplan.Make(p, planning)
	if err != nil {
		return errs.Permanent(err)
	}
	if exact.Exact {
		job.Exact, job.Rows = exact.Pipeline, exact.Rows
	}
	workers := worker.NewJob(cfg.shutdownTimeout)
	if err = flink.Run(ctx, workers, job, result); err == nil {
		finish(ctx, plain, workers, nil)
	}
	return err
}
