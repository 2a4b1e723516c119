package flink

import (
	"cmp"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

const defaultCheckpointInterval = 5 * time.Second

// Settings say where and how [Run] runs a job. The first fields are those of
// pipelines.Flink, which documents and validates them.
type Settings struct {
	JobEndpoint, WorkerPool, RESTURL string
	Parallelism                      int
	CheckpointInterval               time.Duration
	ResumeFrom, JobName              string
	// DefaultName is for a job with no JobName. It is empty if the job can have none.
	DefaultName string
	// NamePrefixes has a prefix for each of the job's subscriptions. A job's
	// default name begins with the prefix that sorts first.
	NamePrefixes []string
	// Resources are the topics and subscriptions that the job uses, sorted.
	Resources []string
	// Connection has the credentials for the checkpoint directory.
	Connection connector.Connection
	AtStop     Stop
	// Restarts is the limit on failures in a row; -1 is none.
	Restarts int

	// Exact is the pipeline with the steps that make its results exact, or nil if
	// it is to have none. Plain is the pipeline without them. Rows describes the
	// steps of Exact.
	Exact, Plain *beam.Pipeline
	Rows         rows.Steps
	// HoldsAcked says that checkpoints may hold results of acked messages.
	HoldsAcked bool
	// Layout and Types describe the state that the user's steps keep.
	Layout, Types []string
	// RemovesRedeliveries says that the user's own steps remove redeliveries, as
	// source.RemoveRedeliveries does.
	RemovesRedeliveries bool
	// ReadsOn says that some read does not end by itself.
	ReadsOn bool
	// ForeignStreams are the transform IDs of endless steps that are not reads,
	// such as a periodic.Impulse. The workers must end them at a drain.
	ForeignStreams []string
}

// A Stop says what a stop does with the job's state. With zero, an exact job that has a name keeps it.
type Stop int

// The kinds of Stop.
const (
	Drain Stop = iota + 1
	Keep
)

// workersJob returns the pipeline that the run's origin asks for, and what its workers are told.
func (r *supervisor) workersJob() (*beam.Pipeline, *jobservice.FlinkJob) {
	job := &jobservice.FlinkJob{StableGroups: r.groupsWait(), Options: worker.Options{
		FirstParallelism: r.firstParallelism, Rescalable: r.HoldsAcked, Series: r.origin.Series, ForeignStreams: r.ForeignStreams, Ending: r.ending(),
	}}
	if job.Unchained = r.Parallelism <= 1 && r.canRescale(); !r.origin.Exact {
		return r.Plain, job
	}
	job.Rows = &rows.Table{Steps: r.Rows, ID: r.origin.Series}
	return r.Exact, job
}

// options returns the pipeline options for Beam's Flink runner. Restarts are
// left to the cluster, whose default with checkpoints is to back off and never
// give up.
func (r *supervisor) options() map[string]any {
	interval := cmp.Or(r.CheckpointInterval, defaultCheckpointInterval)
	if r.ending() { // Ending the job takes several checkpoints.
		interval = min(interval, time.Second)
	}
	options := map[string]any{
		"job_name":               r.name,
		"streaming":              true,
		"parallelism":            max(r.Parallelism, 1),
		"checkpointing_interval": interval.Milliseconds(),
		// Acks rely on a task hearing that one checkpoint is complete before the next begins.
		"num_concurrent_checkpoints":    1,
		"min_pause_between_checkpoints": (interval / 2).Milliseconds(),

		"finish_bundle_before_checkpointing":              true,
		"externalized_checkpoints_enabled":                true,
		"retain_externalized_checkpoints_on_cancellation": true,
		// A reader's next turn waits this long to be sent to its worker.
		"max_bundle_time_mills": 50,
		// Otherwise a restarted task could be given its old worker, even a dead one.
		"environment_cache_millis": 0,
		// Otherwise a drain fails if a group awaits a checkpoint.
		"enable_stable_input_drain": true,
	}
	if r.checkpoint != "" {
		options["savepoint_path"] = r.checkpoint
	}
	if folder := r.folder(); folder != r.cluster.checkpoints {
		options["state_backend"], options["state_backend_storage_path"] = r.cluster.beamsBackend(), folder
	}
	return options
}

// folder is where Flink keeps the job's checkpoints, under its ID.
func (r *supervisor) folder() string {
	switch {
	case r.named != nil:
		return r.named.Checkpoints(r.named.run)
	case r.origin.Exact && r.cluster.beamsBackend() != "":
		return r.cluster.checkpoints + seriesFolder + r.origin.Series
	default:
		return r.cluster.checkpoints
	}
}
