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

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/flink"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

func runOnFlink(ctx context.Context, p *beam.Pipeline, graph *ackplan.Graph, cfg settings) error {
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
		pool, err := jobservice.StartPool(r.workers.Attach(ctx), "127.0.0.1:0")
		if err != nil {
			return err
		}
		r.pool, closePool = pool.Addr(), pool.Close
	}
	worker.DrainWithFlink(p.Root())
	defer context.AfterFunc(ctx, func() { r.workers.StartBudget() })()
	r.submission, err = server.Submit(ctx, p, jobservice.Options{Name: r.name, Pool: r.pool, Flink: true, Grace: cfg.shutdownTimeout / 2, Runner: f.options(r.name)})
	switch {
	case err == nil:
		err = r.supervise(ctx)
	case errors.Is(err, jobservice.ErrDetached):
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
func (f Flink) connect(ctx context.Context) (*jobservice.Server, *flink.Cluster, error) {
	server, err := jobservice.Dial(ctx, f.JobEndpoint)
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

func (f Flink) askForRESTURL(ctx context.Context, server *jobservice.Server) (string, error) {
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
