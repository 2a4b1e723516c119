package clock

import (
	"sync"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

// join is what the reads whose watermarks meet must know of each other. Times are an mtime.Time.
type join struct {
	// held counts their messages that are not acked.
	held atomic.Int64
	// wanted is a time that some ack needs all their watermarks to pass.
	wanted atomic.Int64
	// forced is a time that their watermarks must reach before leases end.
	forced atomic.Int64
	// lastChance is the latest due time of a message that must not be handed back.
	lastChance atomic.Int64

	mu sync.Mutex
	// reached is how far each read could move its watermark, by the read's key.
	reached map[string]mtime.Time
}

func raise(v *atomic.Int64, to mtime.Time) {
	for old := v.Load(); old < int64(to) && !v.CompareAndSwap(old, int64(to)); old = v.Load() {
	}
}

func newJoin() *join { return &join{reached: map[string]mtime.Time{}} }

func (j *join) reach(readKey string, t mtime.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reached[readKey] = t
}

// slowest returns the time that all these reads have reached.
func (j *join) slowest(readKeys []string) mtime.Time {
	j.mu.Lock()
	defer j.mu.Unlock()
	slowest := mtime.MaxTimestamp
	for _, key := range readKeys {
		reached, started := j.reached[key]
		if !started {
			return mtime.MinTimestamp
		}
		slowest = min(slowest, reached)
	}
	return slowest
}
