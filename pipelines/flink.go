package pipelines

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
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
	// pipeline named.
	ResumeFrom string
}

const (
	defaultCheckpointInterval = 5 * time.Second
	minCheckpointInterval     = 100 * time.Millisecond
	// A reader takes a minute without a commit to mean that checkpoints are off, and waits.
	maxCheckpointInterval = 20 * time.Second
)

// OnFlink makes [Run] submit the pipeline to a Flink cluster, and stay with it.
//
// Flink restarts a failed job from its last checkpoint, so source.Read may be
// followed by a shuffle. When Run's context ends the job is drained: it stops reading,
// and every open window is written. If the job ends in any other way while
// Flink holds results of acked messages, the error names the checkpoint to give
// as [Flink.ResumeFrom]. Run adds a branch to the pipeline, by which workers
// learn of a drain.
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
	}
	return nil
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	return err == nil && host != "" && port != ""
}

// options returns those of Beam's Flink runner. Restarts are left to the
// cluster, whose default with checkpoints is to back off and never give up.
func (f Flink) options(name string) map[string]any {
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
	}
	if f.ResumeFrom != "" {
		options["savepoint_path"] = f.ResumeFrom
	}
	return options
}
