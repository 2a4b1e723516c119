package source

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

const (
	// commitPatience is many checkpoint intervals.
	commitPatience = time.Minute
	// exportPatience is how long leases are kept after the reader's watermark
	// has passed a receipt that another process may ack, since the reader never
	// hears of that. If the output takes longer, the messages come again.
	exportPatience = time.Minute

	// notDue is the due time of a claim that waits for a commit, not a receipt.
	notDue = mtime.MaxTimestamp
)

// claim is emitted messages of one feed that will be acked together.
type claim struct {
	id       string
	feed     *feed
	leases   []*subscriber.Lease
	messages int
	// due is the time of its receipt, and exported says that this holds its ack IDs.
	due      mtime.Time
	exported bool

	// Guarded by the ledger.
	timer       *time.Timer
	uncommitted bool // for longer than commitPatience
}

// ledger holds the claims of one read on one worker. A claim is settled by
// whoever removes it, and so only once.
type ledger struct {
	mu     sync.Mutex
	claims map[string]*claim
	// uncommitted counts the claims that are, so that the warning comes once.
	uncommitted int
}

func ledgerOf(ctx context.Context, readKey string) (*ledger, error) {
	return worker.Shared(ctx, readKey, func() *ledger { return &ledger{claims: map[string]*claim{}} })
}

func (l *ledger) add(c *claim) (id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.id = rand.Text()
	l.claims[c.id] = c
	if c.due == notDue {
		c.timer = time.AfterFunc(commitPatience, func() { l.markUncommitted(c) })
	}
	return c.id
}

func (l *ledger) markUncommitted(c *claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.claims[c.id] == nil {
		return
	}
	c.uncommitted = true
	c.feed.metrics.OverdueBundles.Inc()
	if l.uncommitted++; l.uncommitted == 1 {
		slog.Warn("the runner is not finalizing bundles, so nothing is acked and reading will stall: on Flink, turn checkpoints on and see that they complete",
			"subscription", c.feed.input.Subscription, "waited", commitPatience)
	}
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
	if c.uncommitted {
		l.uncommitted--
		c.feed.metrics.OverdueBundles.Dec()
	}
	return c
}

// ack reports whether the claim was there.
func (l *ledger) ack(id string) bool {
	c := l.remove(id)
	if c != nil {
		c.feed.Ack(c.leases...)
	}
	return c != nil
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

// letGo stops keeping the claims of f that another process may ack.
func (l *ledger) letGo(f *feed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, c := range l.claims {
		if c.feed == f && c.exported {
			f.Forget(l.removeLocked(id).leases...)
		}
	}
}

// overdue counts r's messages that should have been acked by now, which means
// that the pipeline is not keeping up. It also starts the patience of exported
// claims that watermark has passed.
func (l *ledger) overdue(r *reader, watermark mtime.Time) (messages int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, c := range l.claims {
		switch passed := c.due < watermark; {
		case c.feed.reader != r:
		case c.uncommitted, passed && !c.exported:
			messages += c.messages
		case passed && c.timer == nil:
			c.timer = time.AfterFunc(exportPatience, func() {
				if l.remove(id) != nil {
					c.feed.Forget(c.leases...)
				}
			})
		}
	}
	return messages
}

func (l *ledger) awaitsCommit(r *reader) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.claims {
		if c.feed.reader == r {
			return true
		}
	}
	return false
}
