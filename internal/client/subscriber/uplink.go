package subscriber

import (
	"sync/atomic"
	"time"
)

const (
	// narrowUplink is the rate, in bytes a second, that timeouts allow for.
	narrowUplink = 100_000
	// longestQueue bounds the time that timeouts allow for a narrow uplink, so
	// that an outage is still reported before the stream is redialled.
	longestQueue = redialAfter - downAfter - time.Second
	// An extension that takes slowExtension marks the uplink as congested, and
	// leases are then extended by congestedLease at least.
	slowExtension, congestedLease = 2 * time.Second, 2 * time.Minute
)

// uplink is what a subscriber knows of the way to the service. An ack ID has
// some 200 bytes, so extending 6,000 leases every 5 s would fill 250 KB/s.
type uplink struct {
	// idBytes is the size of the ack IDs in the calls that have not ended.
	idBytes     atomic.Int64
	congestedAt atomic.Pointer[time.Time]
}

// queue returns how long anything sent now may wait behind earlier calls.
func (u *uplink) queue() time.Duration {
	return min(time.Duration(u.idBytes.Load())*(time.Second/narrowUplink), longestQueue)
}

// noteSlowExtension blames the uplink only if enough is queued to explain the delay.
func (u *uplink) noteSlowExtension() {
	if u.queue() >= slowExtension {
		u.congestedAt.Store(new(time.Now()))
	}
}

// congested reports whether an extension was slow lately. It stays true until
// the next round of extensions, which can renew it.
func (u *uplink) congested(now time.Time) bool {
	at := u.congestedAt.Load()
	return at != nil && now.Sub(*at) < congestedLease
}

// For every copiesPerSecond messages that have copies, an extension is one
// second longer.
const copiesPerSecond = 2500

// overloadExtension is the shortest extension while many held messages have
// come again. That happens when their extensions are more than the service or
// the network can take. Each copy adds an ack ID to extend, so without longer
// extensions the overload would never end. It overrides LongestExtension.
func (c *copies) overloadExtension() time.Duration {
	return min((time.Duration(len(c.byOriginal)/copiesPerSecond) * time.Second).Truncate(shortestLease), longestLease)
}
