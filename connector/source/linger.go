package source

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// A reader of an exact job lingers once it has no more to read. It puts its
// watermark past every window but the global one, and keeps moving it until the
// job is drained.
//
// There each group waits for a checkpoint, and holds back its step's watermark.
// Beam's Flink runner forgets a watermark that it has held back, so if the reader
// ended, that step and those after it would wait for ever for another.

var lingerFrom = mtime.FromTime(worker.EndOfTime)

// lingers is true after a restart too, since whatever was read then would be late.
func (t *turn) lingers() bool { return t.watermark >= lingerFrom }

// linger is the whole of a turn.
func (t *turn) linger() (more bool, err error) {
	t.stop()
	t.timer.Reset(pausedTurn)
	t.watermark = t.watermark.Add(time.Second) // The runner keeps only whole seconds.
	return !t.draining(), t.pause()
}
