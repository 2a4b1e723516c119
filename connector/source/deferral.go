package source

import (
	"time"
)

// orderedDeferral is how long an ack on an ordered subscription may be put off.
// The service withholds a key's next messages for as long.
const orderedDeferral = time.Second

// offerDeferral tells the steps of this bundle for how long they may put off its
// acks, so that an archive can keep a file open.
func (t *turn) offerDeferral() {
	// The other half of a lease is for the write to finish in.
	limit := t.fn.Config.MaxLease / 2
	switch {
	case t.stopped.Load():
		limit = 0 // The job is ending, and should hear if the last write fails.
	case t.bundle.Ordered:
		limit = min(limit, orderedDeferral)
	}
	t.bundle.DeferFor = limit
}
