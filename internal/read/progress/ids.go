package progress

import (
	"slices"
	"time"
)

// The value of a message's IDAttribute has a [Key] too, with that message's
// publish time. The key lies in the message's cohort, and so is written,
// remembered and forgotten with the message.

// A firstCopy is the message that was counted for an ID.
type firstCopy struct {
	cohort    uint32
	published int64
}

// FirstCopy returns the state of the message that was counted for an ID, if that was published within a horizon of the ID's time.
func (r *Read) FirstCopy(id Key, horizon time.Duration) State {
	r.record.mu.Lock()
	defer r.record.mu.Unlock()
	first, known := r.firstCopies[id.Hash]
	if !known || time.Duration(id.Time-first.published).Abs() > horizon {
		return Unknown
	}
	return r.stateOf(r.cohorts[first.cohort])
}

func (r *Read) putIDs(c *cohort, ids ...Key) {
	for _, id := range ids {
		r.firstCopies[id.Hash] = firstCopy{c.number, id.Time}
	}
	c.ids = append(c.ids, ids...)
}

// currentIDs returns the IDs that are still c's.
func (r *Read) currentIDs(c *cohort) []Key {
	c.ids = slices.DeleteFunc(c.ids, func(id Key) bool { return r.firstCopies[id.Hash] != firstCopy{c.number, id.Time} })
	return c.ids
}

func (r *Read) forgetIDs(c *cohort) {
	for _, id := range r.currentIDs(c) {
		delete(r.firstCopies, id.Hash)
	}
}
