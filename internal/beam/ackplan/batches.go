package ackplan

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/timerfix"
)

// Beam's batch.GroupIntoBatches is a step with state whose code is known, so
// nobody has to say how long it keeps an element.

func maxBuffering(step *graph.MultiEdge) (_ time.Duration, batches bool) {
	if step.DoFn == nil {
		return 0, false
	}
	return timerfix.Batches(step.DoFn.Recv)
}

func isBatcher(step *graph.MultiEdge) bool {
	_, batches := maxBuffering(step)
	return batches
}

// batchesToTheEnd reports whether the step keeps a batch that does not fill until its input ends.
func batchesToTheEnd(step *graph.MultiEdge) bool {
	limit, batches := maxBuffering(step)
	return batches && limit == 0 && inGlobalWindow(step)
}

func batchHop(step *graph.MultiEdge, keep mtime.Time) Hop {
	limit, _ := maxBuffering(step)
	switch {
	case !inGlobalWindow(step):
		return Hop{Kind: StateHop, Wait: mtime.Time(windowing(step).AllowedLateness)}
	case limit == 0:
		return Hop{Kind: GroupHop}
	default:
		return Hop{Kind: StateHop, Wait: max(keep, mtime.FromDuration(limit)), ByClock: true}
	}
}

// outlastsKeepFor reports whether a batch of the global window could wait in a
// later step with a time that its first messages' acks do not wait for.
func (g inMemory) outlastsKeepFor(step *graph.MultiEdge) bool {
	limit, _ := maxBuffering(step)
	return limit > 0 && limit >= g.KeepFor && inGlobalWindow(step) && g.hasLaterSteps(step)
}
