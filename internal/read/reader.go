// Package read runs the turns of a source.Read. It takes messages from subscribers
// and emits them. Package acks decides when they are acked, clock when windows
// close, and quarantine what becomes of a message on which a step fails.
package read

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/clock"
	"github.com/beampubsub/beampubsub/internal/read/quarantine"
	"github.com/beampubsub/beampubsub/residue"
)

// Options are those of package source that a reader follows, with their defaults filled in.
type Options struct {
	Connection connector.Connection

	TimestampAttribute string
	StrictTimestamps   bool
	WatermarkDelay     time.Duration
	KeepLateTimestamps bool

	IDAttribute        string
	DuplicateHorizon   time.Duration
	RemoveRedeliveries bool

	MaxMessages, MaxBytes, Streams int
	HeldMessages, HeldBytes        int
	MaxLease, ParkAfter            time.Duration

	DeadLetterTopic string

	StopAfter    int
	StopWhenIdle time.Duration
}

// Config describes a read.
type Config struct {
	Key string
	Options
	Inputs        []Input
	TimestampFunc func(connector.Message) (time.Time, error)
	// Plan has no Rule if nothing has planned the read.
	Plan ackplan.ReadPlan
}

func (c *Config) deadLetters() publisher.Config {
	return publisher.Config{Connection: c.Connection, Topic: c.DeadLetterTopic}
}

// Input is one subscription of a read.
type Input struct {
	Subscription string
	Create       *pubsubpb.Subscription
	// Temporary is true for the subscription through which a topic is read.
	Temporary bool
}

// Reader is what one element of a read's DoFn keeps on a worker from turn to turn.
type Reader struct {
	Config
	name string // Unique among the worker's readers. Its feeds' names begin with it.
	wake chan struct{}

	// turns guards the rest, in case a runner retries a turn that is still running.
	turns      sync.Mutex
	feeds      []*feed
	clock      *clock.Clock
	quarantine *quarantine.Quarantine
	kept       keptWorker
	// expected is the position of the next turn, unless the runner goes back. It is zero
	// before the first turn.
	expected int64
	emitted  int
	// resumed says that an earlier attempt has had turns, and so may have counted messages that it did not ack.
	resumed bool
	// saidTooEarly logs, once, why a drain waits.
	saidTooEarly sync.Once
	// first is the feed that was taken from last. The feeds go round, across turns too,
	// so that each gets its share.
	first int
	// takenWhileBusy is what the reader has emitted since the steps after a shuffle last
	// caught up.
	takenWhileBusy acks.Load

	// stopped is set once the reader has stopped pulling, and emittedAll once its last output is committed.
	stopped, emittedAll atomic.Bool
}

var errUnplanned = errs.Permanent(errors.New("nothing has planned when the messages of this read are safe to ack, so it reads none: " +
	"start the pipeline with beamx.Run, beam.Run, ptest or pipelines.Run, on the runner prism or flink, and not with a runner's Execute or --runner universal"))

// wakeChannel lasts through restarts, since a subscriber that is kept must wake its new reader.
type wakeChannel struct{ c chan struct{} }

// Open returns the worker's reader for an element of a read, with its subscribers open.
func Open(ctx context.Context, config Config, element string) (*Reader, error) {
	b, err := worker.Current(ctx)
	if err != nil {
		return nil, err
	}
	if config.Plan.Rule == "" && b.Runner.NeedsPlan {
		return nil, errUnplanned
	}
	name := config.Key + "/" + element
	r := worker.SharedBy(b, name, func() *Reader { return newReader(b, config, name, rows.TableOf(ctx)) })
	var feeds []*feed
	for _, in := range config.Inputs {
		f, err := worker.Open(ctx, r.feedName(in.Subscription), residue.Subscriber, in.Subscription, func() (*feed, error) {
			return r.openFeed(ctx, in)
		})
		if err != nil {
			return nil, err
		}
		feeds = append(feeds, f)
	}
	r.turns.Lock()
	defer r.turns.Unlock()
	r.feeds = feeds
	for _, f := range feeds {
		r.quarantine.Watch(f.Name(), f.ledger.Note)
	}
	return r, nil
}

func newReader(b *worker.Bundle, c Config, name string, table *rows.Table) *Reader {
	settings := clock.Settings{
		Key: c.Key, Plan: c.Plan, MaxLease: c.MaxLease, WatermarkDelay: c.WatermarkDelay,
		KeepLateTimestamps: c.KeepLateTimestamps, HeldMessages: c.HeldMessages, HeldBytes: c.HeldBytes,
		IDAttribute: c.IDAttribute, DuplicateHorizon: c.DuplicateHorizon,
	}
	if c.Plan.Recorded() {
		settings.Record = table.Record.Read(c.Plan.Number)
	}
	r := &Reader{
		Config: c, name: name, wake: make(chan struct{}, 1), clock: clock.New(b, settings),
		quarantine: quarantine.New(b, c.Key, c.deadLetters()),
	}
	r.quarantine.RemovesDuplicates = c.IDAttribute != ""
	r.quarantine.OnRid = func(m *connector.Message) {
		for _, f := range r.feeds {
			if f.Name() == m.Subscription {
				r.clock.Omit(f.clock, m)
			}
		}
	}
	if b.Job().RestartsHere() {
		wake := worker.Lasted[wakeChannel](b, name)
		wake.c = cmp.Or(wake.c, r.wake)
		r.wake = wake.c
		b.Job().WatchReader(r.state)
	}
	return r
}

func (r *Reader) feedName(subscription string) string { return r.name + "/" + subscription }

func (r *Reader) wakeUp() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// moveTo starts the turn at position at, and expects the following turn at next.
func (r *Reader) moveTo(at, next int64) {
	for _, f := range r.feeds {
		// At any other position the runner has dropped what the last turns emitted.
		if f.ledger.Failed() || at != r.expected && r.expected != 0 {
			f.ledger.StartOver()
		}
	}
	r.expected = next
}

// state says how far the reader has got with a stop.
func (r *Reader) state() worker.ReadState {
	switch {
	case !r.stopped.Load():
		return worker.Pulling
	case !r.emittedAll.Load():
		return worker.Emitting
	case r.clock.Passed().Messages > 0 || r.clock.Marking():
		return worker.AwaitingAcks
	default:
		return worker.Settled
	}
}

func (r *Reader) stop() {
	r.stopped.Store(true)
	for _, f := range r.feeds {
		f.Stop()
	}
}

func (r *Reader) metStopAfter() bool { return r.StopAfter > 0 && r.emitted >= r.StopAfter }

// hasEnough reports whether the read has met StopAfter and may end. It may not while
// its open windows lack messages of an earlier run, or the next run would count some
// again.
func (r *Reader) hasEnough() bool {
	return r.metStopAfter() && !r.clock.MustWait() && r.tooEarlyBy() == 0
}

// removesRedeliveries reports whether a later step keeps the IDs of the messages in Beam's state.
func (r *Reader) removesRedeliveries() bool { return r.RemoveRedeliveries || r.Plan.Exact }

// tooEarlyBy returns how long the read must go on before it may end. Its end discards the IDs
// of messages that an earlier attempt counted, and the next job would count those again.
func (r *Reader) tooEarlyBy() (wait time.Duration) {
	for i := 0; r.resumed && r.removesRedeliveries() && i < len(r.feeds); i++ {
		wait = max(wait, r.feeds[i].clock.MayHideFor())
	}
	return wait
}

// exhausted reports whether the read has met its StopAfter or StopWhenIdle, or is to end as soon as it can.
func (r *Reader) exhausted(ending bool) bool {
	if r.hasEnough() || r.clock.Waiting() || r.tooEarlyBy() > 0 {
		return r.hasEnough()
	}
	for _, f := range r.feeds {
		if quiet, _ := f.Quiet(); !ending && (r.StopWhenIdle == 0 || min(quiet, time.Since(f.putOffUntil)) < r.StopWhenIdle) {
			return false
		}
	}
	return true
}
