package source

import (
	"slices"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

// A step such as process.Map may finish a message in a later turn than the one
// that emitted it (see [worker.Carry]). The reader carries such a message from
// turn to turn, within its flow control, and claims it in the turn that finishes it.

// carried is the messages of one batch that no turn has claimed yet.
type carried struct {
	feed     *feed
	lease    *subscriber.Lease
	messages []*carriedMessage
	from     *firstBundle
}

type carriedMessage struct {
	// unfinished counts the steps that are still at work on it.
	unfinished int32
	at, due    mtime.Time
}

// firstBundle is the bundle that emitted some carried messages. Other steps may
// have made something of them there, so their acks wait for its commit too.
type firstBundle struct {
	*worker.Bundle
	committed atomic.Bool
}

// carrying is a turn's part in all this.
type carrying struct {
	carry     *worker.Carry
	ownBundle *firstBundle
	// batch has a place for each message of the batch that is being emitted. It is
	// nil if no step can leave a message unfinished.
	batch []carriedMessage
	nth   int
}

func (t *turn) beginCarrying() {
	t.carry = t.bundle.Carry()
	t.carry.Reader = t.reader
	if len(t.carried) > 0 {
		t.timer.Reset(busyTurn) // Results come out at the end of a turn, if not before.
	}
}

// expectBatch comes before a batch of n messages is emitted.
func (t *turn) expectBatch(n int) {
	if t.carry.Joined() {
		t.batch = make([]carriedMessage, n)
	}
}

// noteEmitting tells the steps that the batch's ith message is about to be emitted.
func (t *turn) noteEmitting(i int, m *connector.Message, at mtime.Time) {
	if t.batch != nil {
		t.nth++
		t.batch[i].at = at
		t.carry.Emitting = worker.Origin{ID: m.ID, Data: m.Data, Nth: t.nth, Unfinished: &t.batch[i].unfinished}
	}
}

// carryBatch takes over the lease of the n messages just emitted, until the end of the turn at least.
func (t *turn) carryBatch(f *feed, lease *subscriber.Lease, n int, dues []mtime.Time) {
	if t.ownBundle == nil {
		first := &firstBundle{Bundle: t.bundle}
		first.OnCommit(func() { first.committed.Store(true) })
		first.OnAbandon(func() { t.mustStartOver.Store(true) })
		t.ownBundle = first
	}
	c := &carried{feed: f, lease: lease, messages: make([]*carriedMessage, n), from: t.ownBundle}
	for i := range n {
		if c.messages[i] = &t.batch[i]; dues != nil {
			t.batch[i].due = dues[i]
		}
	}
	t.carried = append(t.carried, c)
}

// claimFinished has the steps emit what they have finished, and claims those messages.
func (t *turn) claimFinished() error {
	if !t.carry.Joined() {
		return nil
	}
	end := worker.MoreToRead
	switch {
	case t.draining():
		end = worker.Stopping
	case slices.ContainsFunc(t.feeds, (*feed).Starved):
		end = worker.Starved
	}
	if err := t.carry.Settle(end); err != nil {
		// Marked a second time, it would no longer say whether a restart can help.
		if own := worker.FailureIn(err.Error()); own != nil {
			return own
		}
		return err
	}
	t.carried = slices.DeleteFunc(t.carried, t.claimFrom)
	t.oldestCarried = t.leftAtStop
	for _, c := range t.carried {
		for _, m := range c.messages {
			if t.oldestCarried == nil || m.at < *t.oldestCarried {
				t.oldestCarried = &m.at
			}
		}
	}
	if end == worker.Stopping {
		// The subscriber hands them back as it closes. Their windows must stay open.
		t.carried, t.leftAtStop = nil, t.oldestCarried
	}
	return nil
}

// claimFrom claims the finished messages of c, and reports whether that was all of them.
func (t *turn) claimFrom(c *carried) (all bool) {
	finished := func(m *carriedMessage) bool { return m.unfinished == 0 }
	if !slices.ContainsFunc(c.messages, finished) {
		return false
	}
	const stillCarried = mtime.MinTimestamp
	dues := make([]mtime.Time, len(c.messages))
	for i, m := range c.messages {
		switch {
		case !finished(m):
			dues[i] = stillCarried
		case !t.fn.byWatermark():
			dues[i] = notDue
		case t.fn.Plan.Timeless:
			dues[i] = t.watermark
		default:
			dues[i] = m.due
		}
	}
	for due, lease := range subscriber.Group(c.feed.Subscriber, c.lease, dues) {
		if due == stillCarried {
			c.lease = lease
			continue
		}
		messages, bytes := c.feed.Size(lease)
		claim := t.claim(c.feed, due)
		claim.leases = append(claim.leases, lease)
		claim.size.add(load{messages, bytes})
	}
	t.commitAfter(c.from)
	c.messages = slices.DeleteFunc(c.messages, finished)
	return len(c.messages) == 0
}

func (t *turn) commitAfter(first *firstBundle) {
	switch {
	case first == t.ownBundle, first.committed.Load():
	case first.Deferred():
		settle := t.bundle.Defer()
		first.OnCommit(func() { settle(true) })
		first.OnAbandon(func() { settle(false) })
	default:
		t.bundle.FollowsEarlier = true
	}
}

// behindCarried returns next, or an earlier time if results are still to come there.
func (t *turn) behindCarried(next mtime.Time) mtime.Time {
	if t.oldestCarried == nil || t.fn.Plan.Timeless {
		return next
	}
	return min(next, max(*t.oldestCarried, t.watermark))
}

// handBackCarried is for when the runner has dropped what earlier turns emitted.
func (r *reader) handBackCarried() {
	for _, c := range r.carried {
		c.feed.StartOver(c.lease)
	}
	r.carried, r.oldestCarried = nil, nil
}
