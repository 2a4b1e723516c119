package worker

import (
	"context"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// Lasting is what outlives a worker, for the next attempt of the job to find.
type Lasting struct {
	values sync.Map

	mu      sync.Mutex
	clients map[string]keptClient
}

type keptClient struct {
	Client
	owner    residue.Owner
	resource string
}

// Succeed makes j the next attempt of the jobs that had lasting. Otherwise only its own workers share one.
func (j *Job) Succeed(lasting *Lasting) { j.lasting = lasting }

// Last returns the one value that the attempts of b's job have for key in this
// process, which starts as the zero value.
func Last[T any](b *Bundle, key string) *T {
	value, _ := b.worker.job.lasting.values.LoadOrStore(key, new(T))
	return value.(*T)
}

// Keep leaves a client open for the next attempt. It needs a job that has been given to [Job.Succeed].
func (j *Job) Keep(key string, client Client, owner residue.Owner, resource string) {
	l := j.lasting
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.clients == nil {
		l.clients = map[string]keptClient{}
	}
	l.clients[key] = keptClient{client, owner, resource}
}

// Reclaim returns the client that an earlier attempt kept, or nil. The caller must close it.
func (j *Job) Reclaim(key string) Client {
	l := j.lasting
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.clients, key)
	return l.clients[key].Client
}

// Close closes what no attempt has reclaimed, within the subscribers' share of a
// stop's budget, and returns the closes that were abandoned.
func (l *Lasting) Close(budget time.Duration) error {
	l.mu.Lock()
	var closers []*shutdown.Closer
	for _, kept := range l.clients {
		closers = append(closers, NewCloser(kept.Client, kept.owner, kept.resource))
	}
	l.clients = nil
	l.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), subscribersShare(budget))
	defer cancel()
	return Overruns(shutdown.InOrder(ctx, 0, nil, closers))
}
