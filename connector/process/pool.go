package process

import (
	"context"
	"io"
	"sync"
	"time"

	beammetrics "github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// backlog is the calls of one reader, or of one bundle that has no source.
type backlog struct {
	*calls.Group[element]
	// awaited counts the calls that must finish within this bundle.
	awaited int
	// turn counts the reader's turns, and ofThisTurn the latest one's unfinished calls.
	turn, ofThisTurn int
	// emitted are the holds of calls that came out after a turn's end. The next turn finishes them.
	emitted []*acks.Hold
}

// pool is what one Map keeps on a worker, from its first bundle to its end.
type pool struct {
	*calls.Pool[element]
	closer io.Closer // the user's, or nil

	// cancelled ends when a stop cancels the calls, and gaveUp once they have had time to return.
	cancelled, gaveUp context.Context
	cancel            context.CancelFunc

	mu       sync.Mutex
	byReader map[string]*backlog

	stalls stalls
}

func (fn *mapFn) openPool(ctx context.Context) (*pool, error) {
	return worker.Open(ctx, fn.Key, residue.CallPool, fn.Config.Name, func() (*pool, error) {
		p := &pool{byReader: map[string]*backlog{}}
		p.cancelled, p.cancel = context.WithCancel(worker.Outlasting(ctx))
		var giveUp context.CancelFunc
		p.gaveUp, giveUp = context.WithCancel(context.Background())
		go p.followStop(worker.BundleOf(ctx), giveUp)
		// A worker that ends during Setup has no pool to close yet.
		defer context.AfterFunc(ctx, p.cancel)()
		call, closer, err := fn.Callee.open(p.cancelled, fn.Batches)
		if err != nil {
			p.cancel()
			return nil, err
		}
		config := fn.Config
		config.Step = worker.BundleOf(ctx).Steps.Step(beammetrics.GetTransformID(ctx), config.Name)
		p.Pool, p.closer = calls.NewPool(p.cancelled, config, callWith(call, tracing.From(ctx))), closer
		return p, nil
	})
}

// followStop cancels the calls when a stop has given them their time.
func (p *pool) followStop(b *worker.Bundle, giveUp context.CancelFunc) {
	select {
	case <-b.Draining():
		defer time.AfterFunc(b.Job().TimeForCalls(), p.cancel).Stop()
	case <-p.cancelled.Done():
	}
	<-p.cancelled.Done()
	time.AfterFunc(b.Job().Budget()/20, giveUp)
}

func (p *pool) backlogOf(reader string) *backlog {
	if reader == "" {
		return &backlog{Group: p.NewGroup()}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byReader[reader] == nil {
		p.byReader[reader] = &backlog{Group: p.NewGroup()}
	}
	return p.byReader[reader]
}

// abandon forgets the calls of a reader whose messages will come again.
func (p *pool) abandon(reader string, b *backlog) {
	b.Halt()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byReader, reader)
}

// Close implements [worker.Client].
func (p *pool) Close(ctx context.Context) error {
	p.cancel()
	if err := p.Pool.Close(ctx); err != nil || p.closer == nil {
		return err
	}
	return p.closer.Close()
}

// Release implements [worker.Client].
func (p *pool) Release() { p.cancel() }
