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
	values store

	mu      sync.Mutex
	clients map[slot]keptClient
}

type keptClient struct {
	Client
	owner    residue.Owner
	resource string
}

// Inherit gives j the state that earlier attempts of this job kept in this process,
// such as leases and suspects. Otherwise only its own workers share theirs.
func (j *Job) Inherit(lasting *Lasting) { j.lasting, j.restartsHere = lasting, true }

// RestartsHere reports whether j was given to [Job.Inherit], and so can leave clients to its next attempt.
func (j *Job) RestartsHere() bool { return j.restartsHere }

// Keep leaves a client open for the next attempt of a job that restarts here.
func Keep[T Client](j *Job, name string, client T, owner residue.Owner, resource string) {
	l := j.lasting
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.clients == nil {
		l.clients = map[slot]keptClient{}
	}
	l.clients[slotOf[T](name)] = keptClient{client, owner, resource}
}

// Reclaim returns the client that an earlier attempt kept, if any. The caller must close it.
func Reclaim[T Client](j *Job, name string) (client T, kept bool) {
	l := j.lasting
	l.mu.Lock()
	defer l.mu.Unlock()
	defer delete(l.clients, slotOf[T](name))
	client, kept = l.clients[slotOf[T](name)].Client.(T)
	return client, kept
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
