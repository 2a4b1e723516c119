package source

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	// commitPatience is many checkpoint intervals.
	commitPatience = time.Minute
	// exportPatience is how long leases are kept after the reader's watermark
	// has passed a probe that another process may ack, since the reader never
	// hears of that. If the output takes longer, the messages come again.
	exportPatience = time.Minute

	// notDue is the due time of a claim that waits only for its bundle's commit.
	notDue = mtime.MaxTimestamp
)

// A claim is the messages of one subscription and one turn that will be acked together.
type claim struct {
	id     string
	feed   *feed
	leases []*subscriber.Lease
	size   load
	// due is the event time that the watermark of every write must pass before the ack.
	due mtime.Time
	// beforeClock says that passing due shows only that a step with timers of
	// processing time has got the messages. The claim then gets its final due time.
	beforeClock bool
	// exported says that its probe holds its ack IDs, for any process to ack.
	exported bool
	// deferred says that a write in its bundle goes on after the bundle's end.
	deferred bool

	// Guarded by the ledger. The claim is acked when it awaits neither.
	awaitsCommit, awaitsReceipt bool
	added                       time.Time
	timer                       *time.Timer
	// overdue is set once it has waited commitPatience for its commit.
	overdue bool
}

// load is an amount of messages.
type load struct{ messages, bytes int }

func (l *load) add(o load) { l.messages, l.bytes = l.messages+o.messages, l.bytes+o.bytes }

// ledger holds the claims of one read on one worker. A claim is settled by
// whoever removes it, and so only once.
type ledger struct {
	mu     sync.Mutex
	claims map[string]*claim
	// overdue is the number of claims that have waited too long for a commit.
	// Only the first logs a warning.
	overdue int
	// hasAcked is set by the first ack.
	hasAcked bool
}

func ledgerOf(ctx context.Context, readKey string) (*ledger, error) {
	return worker.Shared(ctx, readKey, func() *ledger { return &ledger{claims: map[string]*claim{}} })
}

func (l *ledger) add(c *claim) (id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.id, c.added = rand.Text(), time.Now()
	l.claims[c.id] = c
	if c.due == notDue && !c.deferred {
		c.timer = time.AfterFunc(commitPatience, func() {
			if first := l.markOverdue(c); first {
				logs.Warn("the runner is not finalizing bundles, so nothing is acked and reading will stall: on Flink, turn checkpoints on and see that they complete",
					"subscription", c.feed.input.Subscription, "waited", commitPatience)
			}
		})
	}
	return c.id
}

func (l *ledger) markOverdue(c *claim) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims[c.id] == nil {
		return false
	}
	c.overdue = true
	c.feed.metrics.OverdueBundles.Inc()
	l.overdue++
	return l.overdue == 1
}

// remove returns nil if the claim is not, or no longer, in the ledger.
func (l *ledger) remove(id string) *claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.removeLocked(id)
}

func (l *ledger) removeLocked(id string) *claim {
	c := l.claims[id]
	if c == nil {
		return nil
	}
	delete(l.claims, id)
	if c.timer != nil {
		c.timer.Stop()
	}
	if c.overdue {
		l.overdue--
		c.feed.metrics.OverdueBundles.Dec()
	}
	return c
}

// update changes a claim, and acks it if it then awaits nothing. It reports whether the claim was there.
func (l *ledger) update(id string, change func(*claim)) (found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.claims[id]
	if c != nil {
		change(c)
		l.ackIfSafe(c)
	}
	return c != nil
}

func (l *ledger) ackIfSafe(c *claim) {
	if !c.awaitsCommit && !c.awaitsReceipt {
		c.feed.Ack(l.removeLocked(c.id).leases...)
		l.hasAcked = true
	}
}

func committed(c *claim) { c.awaitsCommit = false }
func receipted(c *claim) { c.awaitsReceipt = false }

// writtenThrough records that the watermark of every write has passed t. It
// reports whether any claim has been acked yet, since a deferred write can still fail.
func (l *ledger) writtenThrough(t mtime.Time) (hasAcked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.claims {
		if c.due <= t && c.beforeClock {
			c.due, _ = c.feed.reader.fn.Plan.Timing.Follow(c.due, c.due)
			c.beforeClock = false
		}
		if c.due <= t {
			receipted(c)
			l.ackIfSafe(c)
		}
	}
	return l.hasAcked
}

// handBack nacks all that f has emitted and that is not yet acked.
func (l *ledger) handBack(f *feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var leases []*subscriber.Lease
	for id, c := range l.claims {
		if c.feed == f {
			leases = append(leases, l.removeLocked(id).leases...)
		}
	}
	f.StartOver(leases...)
}

// each calls visit for every claim of r, under the ledger's lock.
func (l *ledger) each(r *reader, visit func(*claim)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.claims {
		if c.feed.reader == r {
			visit(c)
		}
	}
}

// unacked returns how much of what r has emitted should have been acked by now:
// what has waited too long for its commit, and what the watermark has passed.
// It also starts the patience of exported claims that the watermark has passed.
func (l *ledger) unacked(r *reader, watermark mtime.Time) (uncommitted, passed load) {
	l.each(r, func(c *claim) {
		switch {
		case c.overdue:
			uncommitted.messages += c.size.messages
		case c.due >= watermark || !c.awaitsReceipt:
		default:
			passed.add(c.size)
		}
	})
	return uncommitted, passed
}

// holdsAny reports whether r has a claim that is not yet acked.
func (l *ledger) holdsAny(r *reader) (found bool) {
	l.each(r, func(*claim) { found = true })
	return found
}

// awaitsCommit reports whether r has a claim that only the runner's commit keeps from being acked.
func (l *ledger) awaitsCommit(r *reader) (found bool) {
	l.each(r, func(c *claim) { found = found || c.awaitsCommit && !c.deferred })
	return found
}
