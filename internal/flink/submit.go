package flink

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// Run submits the job and supervises it until it ends, or until ctx does and it has
// been stopped. workers are those of this process, and keep the stop's budget.
// It adds each job that it follows to result.
func Run(ctx context.Context, workers *worker.Job, f Settings, result *jobservice.Result) error {
	defer context.AfterFunc(ctx, func() { workers.StartBudget() })()
	// Flink itself restarts a job that fails. This loop is for a named job that a
	// restarted cluster has forgotten, whose start may need a few tries.
	forgotten := false
	err := jobservice.Summarize(lifecycle.Loop(ctx, f.Restarts, func() lifecycle.Outcome {
		r, err := attempt(ctx, supervisor{Settings: f, workers: workers, result: result})
		again := forgotten && err != nil && r.job == nil
		forgotten = again || r.named != nil && errors.Is(err, errForgotten)
		return lifecycle.Outcome{Err: err, Failed: forgotten, Progressed: r.checkpoints >= progressCheckpoints}
	}))
	if resume, ok := errors.AsType[*ResumeError](err); ok { // Wrap the whole error, so that the ResumeError that a caller finds also says why the job ended.
		return jobservice.Summarize(&ResumeError{resume.Checkpoint, resume.Directory, err})
	}
	return err
}

// attempt runs the job with a copy of next, and returns the supervisor that ran
// it last. It runs the job again if a checkpoint turned out not to be an exact
// job's, or if the run only ended an earlier release's job.
func attempt(ctx context.Context, next supervisor) (*supervisor, error) {
	for {
		r := new(next)
		r.workers.RenewBudget(ctx)
		switch err := r.run(ctx); {
		case ctx.Err() != nil:
			return r, err
		case r.guessedWrong(err):
			logs.Info("the checkpoint is not that of an exact job of this release", "from", r.checkpoint)
			next.assumesPlain = true
		case err == nil && r.ending() && r.readersEnded:
			next.assumesPlain, next.ResumeFrom = false, ""
		default:
			return r, err
		}
	}
}

// run submits the job or attaches to it, and follows it to its end.
func (r *supervisor) run(ctx context.Context) error {
	server, cluster, err := r.connect(ctx)
	if err != nil {
		return r.unlessStopped(ctx, err)
	}
	defer server.Close()
	defer cluster.Close()
	r.cluster = cluster

	starting, err := r.settle(ctx, server)
	defer r.named.release()
	if err != nil {
		return r.unlessStopped(ctx, err)
	}
	if r.announce(); r.named != nil && !r.attached && r.checkpoint == "" {
		r.warnOfOtherState(ctx)
	}
	closePool, err := r.servePool(ctx)
	if err != nil {
		return err
	}
	if r.attached {
		r.named.unlock()
		r.overlookFailures(ctx)
	} else {
		err = r.submit(starting, server)
	}
	switch {
	case err == nil:
		err = r.supervise(ctx)
	case errors.Is(err, jobservice.ErrDetached):
		err = r.stop(ctx, err)
	default:
		err = r.unlessStopped(ctx, err)
	}
	closePool()
	return errors.Join(err, r.workers.Close())
}

// unlessStopped returns err, the failure of a start, unless a stop caused it.
func (r *supervisor) unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return r.notResumed()
	}
	return err
}

func (r *supervisor) submit(ctx context.Context, server *jobservice.Server) (err error) {
	// Only warn, since some clusters start task managers on demand.
	if free, err := r.cluster.FreeSlots(ctx); err == nil && free < max(r.Parallelism, 1) {
		logs.Warn("the job will wait for free slots: add task managers, or lower the parallelism", "free", free, "parallelism", max(r.Parallelism, 1))
	}
	if r.named != nil {
		if err := r.record(ctx); err != nil {
			return err
		}
	}
	p, job := r.workersJob()
	r.submission, err = server.Submit(ctx, p, jobservice.Options{Name: r.name, Pool: r.pool, Flink: job, Grace: r.workers.Budget() / 2, Runner: r.options()})
	if err == nil {
		r.result.Add(server, r.submission.ID())
	} else if !errors.Is(err, jobservice.ErrDetached) {
		r.markIfUnused(ctx)
	}
	return err
}

// servePool sets r.pool, and runs the workers in this process if the job has none of its own.
func (r *supervisor) servePool(ctx context.Context) (closePool func(), err error) {
	own := r.WorkerPool == ""
	if r.pool = r.WorkerPool; r.attached {
		r.pool, own = r.named.run.Pool, r.named.run.OwnPool
	}
	switch {
	case !own:
		return func() {}, nil
	case r.attached:
		return r.takeOverPool(ctx), nil
	}
	pool, err := jobservice.StartPool(r.workers.Attach(ctx), "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r.pool = pool.Addr()
	return pool.Close, nil
}

// takeOverPool serves the workers of a job whose first submitter served them,
// at the same address, as soon as that is free.
func (r *supervisor) takeOverPool(ctx context.Context) (closePool func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var serving sync.WaitGroup
	serving.Go(func() {
		for warned := false; ; warned = true {
			pool, err := jobservice.StartPool(r.workers.Attach(ctx), r.pool)
			if err == nil {
				<-ctx.Done()
				pool.Close()
				return
			}
			if !warned {
				logs.Warn("the job's workers are in another submitter; this one takes over if that ends", "job", r.name, "error", err)
			}
			if gax.Sleep(ctx, watchInterval) != nil {
				return
			}
		}
	})
	return func() {
		cancel()
		serving.Wait()
	}
}

// connect reaches both servers before the job is submitted, since a job whose
// cluster cannot be reached could not be stopped.
func (f Settings) connect(ctx context.Context) (*jobservice.Server, *Cluster, error) {
	server, err := jobservice.Dial(ctx, f.JobEndpoint)
	if err != nil {
		return nil, nil, err
	}
	if f.RESTURL == "" {
		f.RESTURL, err = f.askForRESTURL(ctx, server)
	}
	var cluster *Cluster
	if err == nil {
		cluster, err = Connect(ctx, f.RESTURL)
	}
	if err != nil {
		server.Close()
		return nil, nil, err
	}
	return server, cluster, nil
}

func (f Settings) askForRESTURL(ctx context.Context, server *jobservice.Server) (string, error) {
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
