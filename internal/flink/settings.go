package flink

import (
	"cmp"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
)

const defaultCheckpointInterval = 5 * time.Second

// Settings say where and how [Run] runs a job. The first fields are those of
// pipelines.Flink, which documents and validates them.
type Settings struct {
	JobEndpoint, WorkerPool, RESTURL string
	Parallelism                      int
	CheckpointInterval               time.Duration
	ResumeFrom, JobName              string
	// KeepState makes a stop write a savepoint in place of draining. It needs JobName.
	KeepState bool

	// Restarts is the limit on failures in a row; -1 is none.
	Restarts int
	// HoldsAcked says that checkpoints may hold results of acked messages.
	HoldsAcked bool
	// Layout describes the state that the graph keeps.
	Layout []string
	// Exact says that the graph removes redeliveries, so its groups must not change in a failure.
	Exact bool
	// ReadsOn says that some read does not end by itself.
	ReadsOn bool
	// ForeignStreams are the steps that a drain must end for them.
	ForeignStreams []string
}

// options returns those of Beam's Flink runner. Restarts are left to the
// cluster, whose default with checkpoints is to back off and never give up.
func (f Settings) options(name, checkpoint string) map[string]any {
	interval := cmp.Or(f.CheckpointInterval, defaultCheckpointInterval)
	options := map[string]any{
		"job_name":               name,
		"streaming":              true,
		"parallelism":            max(f.Parallelism, 1),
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

		jobservice.ForeignStreamsOption: strings.Join(f.ForeignStreams, " "),
	}
	if checkpoint != "" {
		options["savepoint_path"] = checkpoint
	}
	return options
}
