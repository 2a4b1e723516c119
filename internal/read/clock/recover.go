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
	// expiryMargin is how long after the end of its lease a message that nobody knows of is waited for.
	expiryMargin = 2 * time.Second
	// firstWarning is longer than the wait after a crash mostly is.
	firstWarning = 20 * time.Second
)

// recovery is a clock's state for that.
type recovery struct {
	waiting bool
	began   time.Time
	missing progress.Missing
	// leasesEnd is when a dead process can no longer hide what it had not noted.
	leasesEnd time.Time
	// readFor is for how long the subscriptions have been read, as of lastRead. lastReturn is
	// what that was when a message last came back, and lastOutage when an outage ended.
	readFor, lastReturn, lastOutage time.Duration
	lastRead                        time.Time
	// warnAt is the readFor at which to say again what it waits for.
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

// writeDown ends the turn in the record, and with it perhaps the wait.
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
		c.Record.Confirm(before, f.from.TakeLoss()) // A refusal is noted before its answer is.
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
		// To give up on a message that is needed counts others twice. Any other costs one more part.
		if policy := f.from.Policy(); policy.Known || missing.Needed == 0 {
			backoff = max(backoff, policy.Backoff)
		} else {
			backoff = subscriber.LongestBackoff
		}
	}
	// Messages that were sent into an outage have new leases, and their backoff before them.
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
