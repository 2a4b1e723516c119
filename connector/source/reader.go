package source

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// reader is what one element of a readFn keeps on a worker from turn to turn.
type reader struct {
	key    string // Among the worker's shared values, and the start of its feeds' keys.
	fn     *readFn
	wake   chan struct{}
	ledger *ledger
	join   *join
	// reported is the watermark that the runner has.
	reported *atomic.Int64
	// These are worked out from the plan once.
	beforeClock ackplan.Timing
	longestWait time.Duration
	lateness    mtime.Time

	// turns guards the rest, in case a runner retries a turn that is still running.
	turns    sync.Mutex
	feeds    []*feed
	expected position
	emitted  int
	// carried are emitted, and not yet finished by some step. oldestCarried is
	// their earliest time, and leftAtStop that of those that a stop hands back.
	carried                   []*carried
	oldestCarried, leftAtStop *mtime.Time
	kept                      keptWorker
	trials
	// first is the feed that the next turn starts with, so that each gets its share.
	first int
	// estimate is the watermark of the slowest feed. The runner's may be behind
	// it, and was last moved at moved.
	estimate mtime.Time
	moved    time.Time
	// held is the reader's part of join.held.
	held int
	// takenWhileBusy is what it has emitted since the steps after a shuffle last caught up.
	takenWhileBusy load
	warnedOfForce  bool

	// stopped is set once the reader has stopped pulling, and emittedAll once the bundle of that turn has ended.
	stopped, emittedAll atomic.Bool
	// mustStartOver is set when a bundle with messages will never be committed.
	mustStartOver atomic.Bool
}

func openReader(ctx context.Context, fn *readFn, readerKey string) (*reader, error) {
	if b := worker.BundleOf(ctx); fn.Plan.Rule == "" && b != nil && b.Runner.NeedsPlan {
		return nil, errUnplanned
	}
	ledger, err := ledgerOf(ctx, fn.Key)
	if err != nil {
		return nil, err
	}
	key := fn.Key + "/" + readerKey
	joined, joinErr := worker.Shared(ctx, cmp.Or(fn.Plan.Join, fn.Key)+"/join", newJoin)
	reported, reportedErr := ackplan.Reported(ctx, fn.Key)
	r, err := worker.Shared(ctx, key, func() *reader {
		_, lateness := fn.Plan.Timing.Wait()
		r := &reader{
			key: key, fn: fn, wake: make(chan struct{}, 1), ledger: ledger, join: joined, reported: reported,
			beforeClock: fn.Plan.Timing.BeforeClock(), longestWait: fn.longestWait(), lateness: mtime.FromDuration(lateness), estimate: mtime.MinTimestamp,
		}
		b := worker.BundleOf(ctx)
		if r.suspects = worker.Last[suspects](b, key); b.Runner.CommitsToMemory {
			// A subscriber that is kept across a restart must wake its new reader.
			wake := worker.Last[chan struct{}](b, key+"/wake")
			*wake = cmp.Or(*wake, r.wake)
			r.wake = *wake
			b.Job().WatchReader(r.state)
		}
		return r
	})
	if err := cmp.Or(joinErr, reportedErr, err); err != nil {
		return nil, err
	}
	var feeds []*feed
	for _, in := range fn.Config.Inputs {
		f, err := worker.Open(ctx, key+"/"+in.Subscription, residue.Subscriber, in.Subscription, func() (*feed, error) {
			return r.openFeed(worker.BundleOf(ctx), tracing.From(ctx), in)
		})
		if err != nil {
			return nil, err
		}
		feeds = append(feeds, f)
	}
	r.turns.Lock()
	defer r.turns.Unlock()
	r.feeds = feeds
	return r, nil
}

// moveTo starts the turn at position at, whose residual is next.
func (r *reader) moveTo(at, next position) {
	if r.mustStartOver.Swap(false) || at != r.expected && r.expected != finished {
		// The runner has dropped what the last turns emitted. It must come
		// again, and must not be taken for a duplicate when it does.
		r.handBackCarried()
		for _, f := range r.feeds {
			r.ledger.handBack(f)
			if f.duplicates != nil {
				f.duplicates.Forget()
			}
		}
	}
	r.expected = next
}

// state says how far the reader has got with a stop.
func (r *reader) state() worker.ReadState {
	if !r.emittedAll.Load() || r.ledger.awaitsCommit(r) {
		return worker.Reading
	}
	if _, passed := r.ledger.unacked(r, mtime.Time(r.reported.Load())); passed.messages > 0 {
		return worker.AwaitingAcks
	}
	return worker.Settled
}

func (r *reader) stop() {
	r.stopped.Store(true)
	for _, f := range r.feeds {
		f.Stop()
	}
}

// exhausted reports whether the read has met its StopAfter or StopWhenIdle.
func (r *reader) exhausted() bool {
	cfg := &r.fn.Config
	if cfg.StopAfter > 0 && r.emitted >= cfg.StopAfter {
		return true
	}
	for _, f := range r.feeds {
		if quiet, _ := f.Quiet(); cfg.StopWhenIdle == 0 || quiet < cfg.StopWhenIdle {
			return false
		}
	}
	return true
}
