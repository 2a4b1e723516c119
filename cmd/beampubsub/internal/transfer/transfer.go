// Package transfer moves messages where a Beam job would only be in the way:
// from a file or an archive to a topic, from a subscription to an output, and
// from dead letters back to their topics. It stops, restarts and counts residue
// by the same rules as a pipeline.
package transfer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/lifecycle"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// Policy says how a transfer stops and restarts, as the options of pipelines.Run do.
type Policy struct {
	ShutdownTimeout time.Duration
	Restarts        int
}

// atOnce returns how many messages may be taken together under a rate limit, so
// that a stop can soon finish them. A rate of zero is no limit.
func (p Policy) atOnce(rate float64) int {
	if rate == 0 {
		return math.MaxInt
	}
	return max(1, int(rate*min(time.Second, p.ShutdownTimeout/5).Seconds()))
}

// attempt is one try at a transfer, and the clients that it has opened.
type attempt struct {
	// stopping ends when no new work is to be taken, and working when what is
	// in flight has had its share of the budget.
	stopping, working context.Context
	progressed        bool

	publishers, subscribers []*shutdown.Closer
	// ackFailure is what a subscriber found out only as it closed.
	ackFailure atomic.Pointer[error]
}

// run makes attempts until one ends for good, and closes the clients of each.
func (p Policy) run(ctx context.Context, try func(*attempt) error) error {
	stop := worker.NewJob(p.ShutdownTimeout)
	working, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		at, _ := stop.Drain()
		time.AfterFunc(time.Until(at), giveUp)
	})()

	return lifecycle.Loop(ctx, p.Restarts, func() lifecycle.Outcome {
		a := &attempt{stopping: ctx, working: working}
		failure := try(a)
		if errors.Is(failure, context.Canceled) {
			failure = fmt.Errorf("what was in flight was not published within the shutdown timeout of %v", p.ShutdownTimeout)
		}
		deadline := time.Now().Add(p.ShutdownTimeout)
		if ctx.Err() != nil {
			_, deadline = stop.Drain()
		}
		err := errors.Join(failure, a.close(deadline, p.ShutdownTimeout/5))
		if late := a.ackFailure.Load(); late != nil {
			err = errors.Join(err, fmt.Errorf("messages were not acked, and will be delivered again: %w", *late))
		}
		return lifecycle.Outcome{Err: err, Failed: failure != nil, Progressed: a.progressed}
	})
}

func (a *attempt) close(deadline time.Time, subscribersShare time.Duration) error {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	return worker.Overruns(shutdown.InOrder(ctx, subscribersShare, a.publishers, a.subscribers))
}

// openPublisher fails if the topic is missing, even when there is nothing to publish.
func (a *attempt) openPublisher(config publisher.Config) (*publisher.Publisher, error) {
	config.Tracer = tracing.From(a.working)
	p, err := publisher.Open(config)
	if err != nil {
		return nil, err
	}
	a.publishers = append(a.publishers, worker.NewCloser(p, residue.Publisher, config.Resource()))
	if config.Topic != "" {
		if err := p.Check(a.stopping); err != nil && a.stopping.Err() == nil {
			return nil, err
		}
	}
	return p, nil
}

func (a *attempt) openSubscriber(config subscriber.Config) (*subscriber.Subscriber, error) {
	config.Tracer = tracing.From(a.working)
	s, err := subscriber.Open(config)
	if err != nil {
		return nil, err
	}
	a.subscribers = append(a.subscribers, worker.NewCloser(heardSubscriber{s, a}, residue.Subscriber, config.Subscription))
	return s, nil
}

// heardSubscriber gives a failure of the last acks to the attempt, so that it is
// the command's error and not residue.
type heardSubscriber struct {
	*subscriber.Subscriber
	attempt *attempt
}

func (s heardSubscriber) Close(ctx context.Context) error {
	err := s.Subscriber.Close(ctx)
	if err == nil || ctx.Err() != nil {
		return err
	}
	s.attempt.ackFailure.Store(&err)
	return nil
}
