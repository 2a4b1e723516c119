package worker

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// A slot is where one value is kept. The value's type is a part of the slot, so two
// kinds of state never meet under one name, and what is found has the type that is
// asked for.
type slot struct {
	reflect.Type
	name string
}

func slotOf[T any](name string) slot { return slot{reflect.TypeFor[T](), name} }

type store struct{ values sync.Map }

func load[T any](s *store, name string, create func() *T) *T {
	value, ok := s.values.Load(slotOf[T](name))
	if !ok {
		value, _ = s.values.LoadOrStore(slotOf[T](name), create())
	}
	return value.(*T)
}

func zero[T any]() *T { return new(T) }

// Shared returns the worker's one T of a name, which starts as the zero value. It
// is for state that every copy of a DoFn must see, and that needs no closing.
func Shared[T any](b *Bundle, name string) *T { return SharedBy(b, name, zero[T]) }

// SharedBy is [Shared] for a value that create makes, without blocking.
func SharedBy[T any](b *Bundle, name string, create func() *T) *T {
	return load(&b.worker.shared, name, create)
}

// Local is [Shared] within one bundle. It lets fused steps pass something that their elements do not carry.
func Local[T any](b *Bundle, name string) *T { return load(&b.locals, name, zero[T]) }

// Lasted is [Shared] among the attempts of a job in this process.
func Lasted[T any](b *Bundle, name string) *T {
	return load(&b.worker.job.lasting.values, name, zero[T])
}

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
// such as leases and suspects. Without Inherit, only j's own workers share that
// state.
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
