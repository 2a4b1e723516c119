package pipelines

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/flink"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/runner"
	"github.com/beampubsub/beampubsub/internal/shape"
	"github.com/beampubsub/beampubsub/internal/worker"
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

func runOnFlink(ctx context.Context, p *beam.Pipeline, graph *shape.Graph, cfg settings) error {
	f := *cfg.flink
	if err := f.Validate(); err != nil {
		return fmt.Errorf("pipelines.OnFlink: %w", err)
	}
	server, cluster, err := f.connect(ctx)
	if err != nil {
		if ctx.Err() != nil {
			return notResumed(f.ResumeFrom)
		}
		return err
	}
	defer server.Close()
	defer cluster.Close()
	// No refusal, since some clusters start task managers on demand.
	if free, err := cluster.FreeSlots(ctx); err == nil && free < max(f.Parallelism, 1) {
		slog.Warn("the job will wait for free slots: add task managers, or lower the parallelism", "free", free, "parallelism", max(f.Parallelism, 1))
	}

	r := &flinkRun{
		settings: cfg, cluster: cluster,
		name:       "beampubsub-" + strings.ToLower(rand.Text()[:12]),
		workers:    worker.NewJob(cfg.shutdownTimeout),
		holdsAcked: graph.Check(false) != nil,
		checkpoint: f.ResumeFrom,
	}
	closePool := func() {}
	if r.pool = f.WorkerPool; r.pool == "" {
		defer metrics.BeginRun()()
		pool, err := runner.StartPool(r.workers.Attach(ctx), "127.0.0.1:0")
		if err != nil {
			return err
		}
		r.pool, closePool = pool.Addr(), pool.Close
	}
	worker.DrainWithFlink(p.Root())
	defer context.AfterFunc(ctx, func() { r.workers.StartBudget() })()
	r.submission, err = server.Submit(ctx, p, runner.Options{Name: r.name, Pool: r.pool, Flink: true, Grace: cfg.shutdownTimeout / 2, Runner: f.options(r.name)})
	switch {
	case err == nil:
		err = r.supervise(ctx)
	case errors.Is(err, runner.ErrDetached):
		err = r.stop(ctx, err)
	case ctx.Err() != nil:
		err = notResumed(f.ResumeFrom)
	}
	closePool()
	if err = join(err, r.workers.Close()); err == nil {
		finish(ctx, graph, r.workers)
	}
	return err
}

// connect reaches both servers before the job is submitted, since a job whose
// cluster cannot be reached could not be stopped.
func (f Flink) connect(ctx context.Context) (*runner.Server, *flink.Cluster, error) {
	server, err := runner.Dial(ctx, f.JobEndpoint)
	if err != nil {
		return nil, nil, err
	}
	if f.RESTURL == "" {
		f.RESTURL, err = f.askForRESTURL(ctx, server)
	}
	var cluster *flink.Cluster
	if err == nil {
		cluster, err = flink.Connect(ctx, f.RESTURL)
	}
	if err != nil {
		server.Close()
		return nil, nil, err
	}
	return server, cluster, nil
}

func (f Flink) askForRESTURL(ctx context.Context, server *runner.Server) (string, error) {
	master, err := server.Default(ctx, "flink_master")
	if err != nil {
		return "", err
	}
	return restURL(master, f.JobEndpoint)
}

// restURL turns the job server's --flink-master into an address that works from here.
func restURL(master, jobEndpoint string) (string, error) {
	if !strings.Contains(master, "://") {
		master = "http://" + master
	}
	address, err := url.Parse(master)
	if err != nil || address.Hostname() == "" { // such as [auto], for a cluster inside the job server
		return "", errors.New("the job server at " + jobEndpoint + " names no Flink cluster, so a job could not be stopped: start it with --flink-master HOST:8081")
	}
	host := address.Hostname()
	if host == "localhost" || net.ParseIP(host).IsLoopback() {
		host, _, _ = net.SplitHostPort(jobEndpoint)
	}
	address.Host = net.JoinHostPort(host, cmp.Or(address.Port(), "8081"))
	return address.String(), nil
}
