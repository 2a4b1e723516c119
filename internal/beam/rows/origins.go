package rows

import (
	"cmp"
	"fmt"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// After a restart a step with state may group its elements in another way.
// Output that an earlier run made too goes into the same rows. New output must
// stay out of the rows that the earlier run may have written, or a gate would
// drop it. Output counts as made before in two cases:
//
//   - Each element that the key has had came before that output in the earlier run too.
//   - It has the same value, and comes from a timer that the same elements set. This is
//     for a step that keeps each element for a timer of its own, in whatever order they come.

// origins are what the outputs of one call, with one time, can have been made of.
type origins struct {
	at mtime.Time
	// keys stand for the elements that have come since the last output, and then for those that set the timer.
	keys []progress.Key
	// repeated says that the first case above holds. earlier is then the
	// watermark with which the earlier run stamped the output.
	repeated bool
	earlier  mtime.Time
	// values counts the outputs by their hashes. It is nil if the second case
	// above can never hold.
	values      map[uint64]int64
	sameSetters bool
	noted       *progress.StateNote
}

// An Output is something that a step with state has put out.
type Output struct {
	*origins
	value progress.Key
}

// Output describes what the step has put out at a time, with the stamp that
// Beam gave it. value is a single element, or a key and a value.
func (c *Calls) Output(n *Notes, at mtime.Time, given Stamp, value ...any) Output {
	if c.episode == nil { // The step has no timers, or its bundle is ending.
		o := &origins{at: at, keys: []progress.Key{n.keyOf(nil, at, given.Detail, int64(given.Taken))}}
		if given.Taken < n.floor { // [Notes.Taken] uses the answer only below the floor.
			o.earlier, o.repeated = n.lookAll(o.keys)
		}
		return Output{origins: o}
	}
	if c.origins == nil || c.origins.at != at {
		c.origins = c.originsAt(at)
	}
	out := Output{origins: c.origins}
	if out.values != nil {
		digest := xxhash.New()
		_, _ = fmt.Fprintf(digest, "%x", value) // If a value prints differently in the next run, it only counts as new.
		hash := digest.Sum64()
		out.values[hash]++
		out.value = n.keyOf([]byte(c.owner.key+c.fired.Tag), at, int64(hash), out.values[hash])
	}
	return out
}

func (c *Calls) originsAt(at mtime.Time) *origins {
	e := c.episode
	o := &origins{at: at, keys: c.keysOf(e.elements[len(e.elements)-e.silent:], at)}
	if e.silent == 0 {
		o.keys = append(o.keys, c.keyOf([]byte(c.owner.key), at))
	}
	o.earlier, o.repeated = c.lookAll(o.keys)
	// A timer can put out any element that the key has had, and not only the latest.
	if e.departed = e.departed || !o.repeated; c.forTimer && e.departed {
		o.repeated = false
	}
	if c.forTimer && !e.sharesTimers && len(c.setters) > 0 {
		setters := c.keysOf(c.setters, at)
		_, o.sameSetters = c.lookAll(setters)
		o.keys, o.values = append(o.keys, setters...), map[uint64]int64{}
	}
	return o
}

func (n *Notes) keysOf(elements []element, at mtime.Time) (keys []progress.Key) {
	for _, e := range elements {
		keys = append(keys, n.keyOf(nil, at, int64(e.key.Hash), e.key.Time))
	}
	return keys
}

// lookAll reports whether the record has all the keys, and returns the latest watermark that it has for them.
func (n *Notes) lookAll(keys []progress.Key) (taken mtime.Time, found bool) {
	for _, key := range keys {
		earlier, state := n.read.Look(key)
		if state == progress.Unknown {
			return 0, false
		}
		taken = max(taken, earlier.Taken)
	}
	return taken, true
}

// Taken returns the watermark with which to stamp an output. taken is the one
// that it would get on a first run, and first is when its first row would then
// be released. Repeated output gets its earlier stamp. New output keeps taken
// if no earlier run has begun its rows, or a CoGroupByKey would find its two
// sides in two parts.
func (n *Notes) Taken(out Output, taken, first mtime.Time) mtime.Time {
	if taken >= n.floor || taken == mtime.MinTimestamp { // MinTimestamp means no stamp.
		return taken
	}
	if out.sameSetters {
		if earlier, state := n.read.Look(out.value); state != progress.Unknown {
			return cmp.Or(earlier.Taken, taken)
		}
	}
	switch {
	case out.repeated:
		return cmp.Or(out.earlier, taken)
	case first > n.read.BegunEarlier():
		return taken
	default:
		return n.floor
	}
}

// Note notes an output for the progress record. taken is the watermark in its
// stamp, and the output is written once the mark passes done.
func (n *Notes) Note(out Output, taken, done mtime.Time) {
	note := progress.StateNote{Output: true, Done: RoundUp(done), Until: n.until(max(out.at, taken))}
	if taken > out.at { // An earlier stamp changes no row, and would keep outputs from sharing a note.
		note.Taken = taken
	}
	if out.values != nil {
		n.notes[out.value] = note
	}
	// All outputs of these origins share the keys, so the keys get the note of
	// the output that is written last.
	if out.noted == nil || note.Done > out.noted.Done {
		out.noted = &note
		for _, key := range out.keys {
			n.notes[key] = note
		}
	}
}
