package rows

import (
	"context"
	"encoding/binary"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// Notes are what one step with state gives the record in one bundle.
type Notes struct {
	step  Step
	read  *progress.Read
	floor mtime.Time
	seed  uint64
	notes map[progress.Key]progress.StateNote
}

// NotesOf returns those of a step that a recorded read reaches, by its transform ID.
func NotesOf(ctx context.Context, id string) *Notes {
	b := worker.BundleOf(ctx)
	n := worker.Local[Notes](b, "")
	if t := TableOf(ctx); n.read == nil {
		step := t.Steps[id]
		*n = Notes{step: step, read: t.Record.Read(step.Reads[0]), seed: xxhash.Sum64String(step.Name), notes: map[progress.Key]progress.StateNote{}}
		n.floor = n.read.Floor()
		b.OnEnd(func(succeeded bool) {
			if succeeded {
				n.read.NoteState(n.notes)
			}
		})
	}
	return n
}

func (n *Notes) keyOf(name []byte, at mtime.Time, numbers ...int64) progress.Key {
	for _, number := range numbers {
		name = binary.AppendVarint(name, number)
	}
	return progress.Key{Hash: n.seed ^ xxhash.Sum64(name), Time: int64(at)}
}

// until is a time by which the message of an element is due, unless a restart or a timer puts that off.
func (n *Notes) until(at mtime.Time) mtime.Time { return RoundUp(at + 2*n.step.Keeps) }

// Taken returns the watermark for the stamp of an output. That would be taken, and
// its first row would then be released at first.
//
// After a restart a step may group its elements in another way. Output that an earlier
// run made too, of the same elements, goes into the same rows. Any other must stay out
// of the rows that run may have written, or it would be dropped as written.
// It stays in all other rows, or a join would find its two sides in two parts.
func (n *Notes) Taken(origins []progress.Key, taken, first mtime.Time) mtime.Time {
	if taken >= n.floor {
		return taken
	}
	same := taken
	for i, key := range origins {
		switch earlier, state := n.read.Look(key); {
		case state == progress.Unknown && first > n.read.BegunEarlier():
			return taken
		case state == progress.Unknown:
			return n.floor
		case i == 0 && earlier.Taken != 0:
			same = earlier.Taken
		}
	}
	return same
}

// Output notes an output at a time, with the watermark of its stamp, that is written once the mark passes done.
func (n *Notes) Output(origins []progress.Key, at, taken, done mtime.Time) {
	note := progress.StateNote{Output: true, Done: RoundUp(done), Until: n.until(max(at, taken))}
	if taken > at { // Any other is of no account, and would keep outputs from sharing a note.
		note.Taken = taken
	}
	for _, key := range origins {
		n.notes[key] = note
	}
}
