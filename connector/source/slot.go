package source

import (
	"context"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// Each element of a read's DoFn is one of [worker.Slots]. A subtask can have
// several. The first that it runs is the lead, which reads, and the others only
// copy the lead's watermark. So after a change of parallelism each subtask has
// a slot that knows where to go on.

// emitSlots emits an element for each slot, by which the runner spreads them.
func emitSlots(ctx context.Context, _ []byte, emit func([]byte)) {
	for _, key := range worker.NewSlots(ctx).Keys() {
		emit(key)
	}
}

// A lead is what the slots of one subtask know of its reader.
type lead struct {
	slot      string
	watermark atomic.Int64
	ended     atomic.Bool
}

func leadOf(b *worker.Bundle, readKey string, slot []byte) *lead {
	return worker.SharedBy(b, readKey+"/"+b.Task(), func() *lead {
		l := &lead{slot: string(slot)}
		l.watermark.Store(int64(mtime.MinTimestamp))
		return l
	})
}

// checkpointed returns the latest of a slot's watermarks that a checkpoint
// holds. from and to are the slot's watermarks before and after this turn.
//
// An exact read reports only this watermark to the runner. So a window closes
// only once a checkpoint has all its messages, and has any further message as
// late: no failure can change its rows.
func checkpointed(b *worker.Bundle, readKey string, slot []byte, from, to mtime.Time) mtime.Time {
	held := worker.SharedBy(b, readKey+"/"+b.Task()+"/"+string(slot), func() *atomic.Int64 {
		restored := new(atomic.Int64)
		restored.Store(int64(from))
		return restored
	})
	b.OnCheckpoint(func() { held.Store(max(held.Load(), int64(to))) })
	return mtime.Time(held.Load())
}

// slotOfTurn is the slot whose reader runs in the bundle, for the steps that are fused with it.
func slotOfTurn(b *worker.Bundle) *[]byte { return worker.Local[[]byte](b, "slot") }
