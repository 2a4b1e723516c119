// Package dedupe remembers which messages have been seen, in bounded memory.
package dedupe

import (
	"hash/maphash"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	// DefaultHorizon is that of Beam's other connectors.
	DefaultHorizon = 10 * time.Minute
	// generationSize makes the memory hold the last 500,000 IDs at least, and
	// twice that at most.
	generationSize = 500_000
)

// digest stands for an ID of any length. At 128 bits, a collision is
// negligible.
type digest [2]uint64

// Memory holds the IDs seen within a horizon. When it is full it forgets the
// oldest, which lets duplicates through and loses nothing. It is not safe for
// concurrent use.
type Memory struct {
	attribute string
	horizon   time.Duration
	seeds     [2]maphash.Seed
	epoch     time.Time

	young, old map[digest]sighting
	youngSince time.Duration
}

// sighting is when an ID was first seen, counted from the epoch, and in which message.
type sighting struct {
	at     time.Duration
	number int64
}

// New returns a memory of the IDs in attribute.
func New(attribute string, horizon time.Duration) *Memory {
	return &Memory{attribute: attribute, horizon: horizon, seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, epoch: time.Now()}
}

// Seen reports whether m's ID is remembered, and then returns the number that
// its first copy was given. Otherwise it remembers the ID with number. A
// message without the attribute goes by its message ID.
func (d *Memory) Seen(m *connector.Message, number int64, now time.Time) (firstCopy int64, seen bool) {
	id := m.Attributes[d.attribute]
	// The seeds change places, so that a message ID never matches an attribute.
	first, second := d.seeds[0], d.seeds[1]
	if id == "" {
		id, first, second = m.ID, second, first
	}
	key, at := digest{maphash.String(first, id), maphash.String(second, id)}, now.Sub(d.epoch)
	earlier, seen := d.young[key]
	if !seen {
		earlier, seen = d.old[key]
	}
	if seen && at-earlier.at <= d.horizon {
		return earlier.number, true
	}
	if d.young == nil || len(d.young) >= generationSize || at-d.youngSince > d.horizon {
		d.old, d.young, d.youngSince = d.young, map[digest]sighting{}, at
	}
	d.young[key] = sighting{at, number}
	return 0, false
}

// Forget empties the memory.
func (d *Memory) Forget() { d.young, d.old = nil, nil }
