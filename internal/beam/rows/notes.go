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

// NotesOf returns the bundle's notes for the step with a transform ID, which a
// recorded read must reach. They go to the progress record if the bundle
// succeeds.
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

// until returns a time by which the message of an element with the time at is
// due, unless a restart or a timer puts that off.
func (n *Notes) until(at mtime.Time) mtime.Time { return RoundUp(at + 2*n.step.Keeps) }
