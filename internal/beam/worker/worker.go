package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// Client is a publisher or subscriber that lives as long as its worker.
type Client interface {
	// Close finishes outstanding work. It returns only failures that no
	// bundle has received, or the error of ctx.
	Close(ctx context.Context) error
	// Release frees the client by force, after Close has ended or overrun.
	Release()
}

// worker is one run of the SDK harness: one attempt of a job in this process.
type worker struct {
	job     *Job
	commits commits

	draining chan struct{}
	drain    func()
	// flinkDrains says that the drain is Flink's, and so ends with a savepoint.
	flinkDrains atomic.Bool

	shared    store
	closeOnce sync.Once

	mu      sync.Mutex
	closing bool
	clients map[slot]func() (Client, error)
	closers map[slot]closer // By the key of their client.
}

// A closer closes one client. last is set for a subscriber, which must still ack
// what the other clients finish.
type closer struct {
	*shutdown.Closer
	last bool
}

var (
	errEnded     = errors.New("the worker is stopping")
	errNoHarness = errs.Permanent(errors.New("beampubsub needs a portable runner, such as Prism or Flink: the direct runner cannot tell when a message is safe to acknowledge"))
)

// NewKey returns a key for [Open] that no other transform has. Make it when the
// pipeline is built, so that every copy of a DoFn shares it.
func NewKey() string { return rand.Text() }

// Open returns the one client of type T that the worker has for name, and calls open
// to make it the first time. When the worker ends the client is closed within the
// stop's budget, and what the close leaves behind is counted as owner's residue.
//
// ctx must be that of a bundle, into whose Beam metrics the residue is mirrored.
func Open[T Client](ctx context.Context, name string, owner residue.Owner, resource string, open func() (T, error)) (T, error) {
	var none T
	b, err := Current(ctx)
	if err != nil {
		return none, err
	}
	mirrorResidue(ctx)
	w, key := b.worker, slotOf[T](name)
	w.mu.Lock()
	get, ok := w.clients[key]
	if !ok {
		get = sync.OnceValues(func() (Client, error) {
			client, err := open()
			if err != nil {
				w.mu.Lock()
				defer w.mu.Unlock()
				delete(w.clients, key) // A runner may retry the bundle on this worker.
				return nil, err
			}
			return client, w.adopt(key, client, owner, resource)
		})
		w.clients[key] = get
	}
	closing := w.closing
	w.mu.Unlock()
	if closing {
		return none, errEnded
	}
	client, err := get()
	if err != nil {
		return none, err
	}
	return client.(T), nil
}

func (w *worker) adopt(key slot, client Client, owner residue.Owner, resource string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closing {
		go client.Release()
		return errEnded
	}
	w.closers[key] = closer{NewCloser(client, owner, resource), owner == residue.Subscriber}
	return nil
}

// NewCloser returns the bounded close of client, counted as owner's.
func NewCloser(client Client, owner residue.Owner, resource string) *shutdown.Closer {
	return owner.Watch(resource, &shutdown.Closer{
		Name:     "the " + strings.ReplaceAll(string(owner), "_", " ") + " of " + resource,
		Graceful: client.Close,
		Release:  client.Release,
	})
}

// close returns when the worker's clients are closed or abandoned, even if another
// goroutine began the close.
func (w *worker) close() {
	w.closeOnce.Do(func() {
		w.mu.Lock()
		w.closing = true
		byLast := map[bool][]*shutdown.Closer{}
		for _, c := range w.closers {
			byLast[c.last] = append(byLast[c.last], c.Closer)
		}
		w.mu.Unlock()
		ctx, cancel := context.WithDeadline(context.Background(), w.job.closeDeadline())
		defer cancel()
		w.job.forget(w, shutdown.InOrder(ctx, subscribersShare(w.job.budget), byLast[false], byLast[true]))
	})
}

// mirrorResidue copies the residue into Beam's metrics, for runners whose workers
// cannot be scraped. The mirrors are gauges, since they hold the process's totals
// and not a bundle's share.
func mirrorResidue(ctx context.Context) {
	for _, count := range residue.Snapshot() {
		if count.Value > 0 {
			name := strings.TrimSuffix(strings.TrimPrefix(count.Metric(), "beampubsub_"), "_total")
			beam.NewGauge("beampubsub", name).Set(ctx, int64(count.Value))
		}
	}
}

// Retire closes the clients that [Open] made for names, within one stop's budget,
// and forgets them, so that the next Open makes new ones. It is for a runner that
// keeps its worker after a failure, or ends it without warning.
func Retire[T Client](ctx context.Context, names ...string) {
	w := BundleOf(ctx).worker
	var retired []*shutdown.Closer
	w.mu.Lock()
	for _, name := range names {
		key := slotOf[T](name)
		if closer, ok := w.closers[key]; ok && !w.closing {
			retired = append(retired, closer.Closer)
			delete(w.closers, key)
			delete(w.clients, key)
		}
	}
	w.mu.Unlock()
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), w.job.closeDeadline())
	defer cancel()
	_ = shutdown.All(ctx, retired...) // Each closer counts and logs what it leaves.
}
