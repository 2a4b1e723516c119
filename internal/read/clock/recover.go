package clock

import (
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// After a start no window closes until the messages that earlier runs held have come back.

const (
	// expiryMargin is how long after its lease ends a start waits for a message that a
	// dead process held, and had not noted.
	expiryMargin = 2 * time.Second
	// firstWarning is when the wait is first logged. Most waits after a crash are shorter.
	firstWarning = 20 * time.Second
)

// recovery is a clock's state during that wait.
type recovery struct {
	waiting bool
	began   time.Time
	missing progress.Missing
	// leasesEnd is when the leases end of the messages that a dead process held, and had
	// not noted in the record.
	leasesEnd time.Time
	// readFor is for how long the subscriptions have been read, as of lastRead.
	// lastReturn is the value of readFor when a missing message last came back, and
	// lastOutage its value when an outage last ended.
	readFor, lastReturn, lastOutage time.Duration
	lastRead                        time.Time
	// warnAt is the readFor at which to log the wait again.
	warnAt time.Duration
}

// Waiting reports whether the start's wait goes on.
func (c *Clock) Waiting() bool { return c.waiting }

// MustWait reports whether a window that closed now could lack messages that an earlier
// run wrote in it, or would make a stop forget IDs whose other copies are still to come.
func (c *Clock) MustWait() bool {
	return c.waiting && (c.missing.Needed > 0 || c.IDAttribute != "" && c.missing.Any())
}

// Knows reports whether the record has a message of f.
func (c *Clock) Knows(f *Feed, m *connector.Message) bool {
	f.estimator.ObserveAnswer()
	_, state := c.Record.Look(f.keyOf(m))
	return state != progress.Unknown
}

// Omit is for a message of f that has gone elsewhere, and so will not be emitted.
func (c *Clock) Omit(f *Feed, m *connector.Message) {
	if c.Record != nil {
		c.Record.Omit(f.keyOf(m), c.idsOf(f, m)...)
	}
}

// writeDown ends the turn in the record, and ends the start's wait if that is over.
func (c *Clock) writeDown(feeds []*Feed) {
	readFor, lease := feeds[0].estimator.ReadFor(), time.Duration(0)
	for _, f := range feeds {
		readFor, lease = min(readFor, f.estimator.ReadFor()), max(lease, f.from.LongestLease())
		c.Confirm(f)
	}
	c.Record.EndTurn(readFor-c.readFor, lease)
	if now := time.Now(); readFor > c.readFor {
		if now.Sub(c.lastRead) >= redeliveryMargin {
			c.lastOutage = c.readFor
		}
		c.lastRead = now
	}
	if c.readFor = readFor; c.waiting && !c.waitsOn(feeds) {
		c.endWait(feeds[0].from.Name())
	}
}

// Confirm tells the record which acks have been answered. Any goroutine may call it.
func (c *Clock) Confirm(f *Feed) {
	if c.Record != nil {
		before := c.dues.Unanswered()
		c.Record.Confirm(before, f.from.TakeLoss()) // In this order, since a refused ack is noted as a loss before it counts as answered.
	}
}

func (c *Clock) waitsOn(feeds []*Feed) bool {
	missing := c.Record.Missing()
	if missing.Messages < c.missing.Messages {
		c.lastReturn = c.readFor
	}
	c.missing = missing
	var backoff time.Duration
	for _, f := range feeds {
		if end := missing.Died.Add(f.from.ShortestLease() + expiryMargin); end.After(c.leasesEnd) {
			c.leasesEnd = end
		}
		if missing.Messages == 0 {
			continue
		}
		// Giving up on a needed message counts others twice, so assume the longest backoff
		// if the policy is unknown. Giving up on any other costs only one more part.
		if policy := f.from.Policy(); policy.Known || missing.Needed == 0 {
			backoff = max(backoff, policy.Backoff)
		} else {
			backoff = subscriber.LongestBackoff
		}
	}
	// Messages that the service sent during an outage have new leases, and a backoff
	// after those.
	giveUp := max(c.lastOutage+missing.Lease+backoff, c.lastReturn) + redeliveryMargin
	if missing.Messages > 0 && c.readFor < giveUp && c.readFor >= max(c.warnAt, firstWarning) {
		c.warnAt = c.readFor + warnEvery
		logs.Warn("no window closes until the messages that the last run held have come back; if another process has taken them, the wait is shorter for an account with pubsub.subscriptions.get",
			"subscription", feeds[0].from.Name(), "missing", missing.Messages, "givesUpIn", (giveUp - c.readFor).Round(time.Second))
	}
	return time.Now().Before(c.leasesEnd) || missing.Messages > 0 && c.readFor < giveUp
}

func (c *Clock) endWait(subscription string) {
	c.Record.EndWait()
	if c.waiting = false; c.missing.Needed > 0 {
		logs.Warn("some messages that the last run held have not come back, as when another process or a seek took them; the rows that it may have written get new parts, and so may count twice",
			"subscription", subscription, "missing", c.missing.Messages, "waited", c.readFor.Round(time.Second))
	} else if c.missing.Messages > 0 {
		logs.Info("some messages that the last run held have not come back; should they, they count as late",
			"subscription", subscription, "missing", c.missing.Messages)
	}
}
