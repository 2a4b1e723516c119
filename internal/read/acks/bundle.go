package acks

import (
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// A Bundle is how the steps that are fused with a read hold its messages. Behind a
// shuffle or another source there are no such messages, and a step must finish
// within the bundle. It is for the goroutine that runs the bundle.
type Bundle struct {
	// Reader names the reader whose turn it is. It is empty with no read.
	Reader string
	// Ordered says that some of the messages come from an ordered subscription.
	Ordered bool
	// Patience is how long a step may put a write off after the bundle, and is known by
	// FinishBundle. It is zero with no read, and in a read's last turns. The step
	// must then finish all its writes, those of earlier bundles too.
	Patience time.Duration
	// Emitting is the message that the element now passing was made from, as far
	// as the read or the last step that makes calls can tell.
	Emitting Origin

	// commit holds the messages that were emitted in this bundle, or whose calls were.
	commit       *Hold
	tickets      []*Ticket // The tickets that this bundle's turns issued.
	byCheckpoint bool
	turn         *Turn // Nil outside a turn.
	callers      []func(TurnEnd) error
}

// Of returns the holds of a worker's bundle.
func Of(b *worker.Bundle) *Bundle { return worker.Local[Bundle](b, "") }

// awaitCommit ties the bundle's messages to what the runner does with it.
func (b *Bundle) awaitCommit(running *worker.Bundle) {
	b.commit, b.byCheckpoint = newHold(Commit), !running.Runner.FinalizesAtOnce
	running.OnOutcome(func(committed bool) { b.commit.End(committed) })
	running.OnEnd(func(succeeded bool) {
		switch ending := b.commit; {
		case !succeeded:
			ending.Fail()
		case b.NeedsCheckpoint() && !ending.ended.Load():
			b.commit = b.Hold(Checkpoint) // A checkpoint is a long way off, so leave flow control, or the stream would stall.
			ending.Release()
		}
	})
}

// NeedsCheckpoint reports whether the bundle has messages whose commit may take a checkpoint.
func (b *Bundle) NeedsCheckpoint() bool { return b.byCheckpoint && len(b.commit.spans) > 0 }

// Hold holds every message that an element of the bundle can have been made from.
// Call it from FinishBundle, if there is any Patience.
func (b *Bundle) Hold(reason Reason) *Hold { return newHold(reason, b.commit.spans...) }
