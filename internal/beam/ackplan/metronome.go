package ackplan

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/rtrackers/offsetrange"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// On Prism, a read that is fused with a side input would spin a core. Prism
// spins while a stage with a side input holds an element that is behind its
// upstream watermark, as a read's element always is. If the element is ahead,
// Prism runs the stage only when that watermark moves. So such a read gets its
// element from a metronome, with a timestamp far ahead. The metronome moves the
// watermark by a millisecond, a beat, whenever the read wants another turn.

func init() {
	beam.RegisterType(reflect.TypeFor[metronomeFn]())
	register.Emitter2[beam.EventTime, []byte]()
	register.Function2x1(awaitValues)
	register.Function2x1(awaitPairs)
}

const (
	// firstBeat is the metronome's first watermark. It is long before any
	// message's time, and holds back no window, since later steps see the read's
	// own watermark in its place.
	firstBeat = mtime.Time(-62_000_000_000_000)
	// A beat that comes before Prism has stored the read's last turn is lost, so it is repeated.
	beatAgainAfter = 5 * time.Millisecond
	// longestRest bounds the metronome's bundles, so that a halt reaches it.
	longestRest = time.Second
)

// Turns tells a read's metronome when the read is between two turns.
type Turns struct {
	mu             sync.Mutex
	running, ended bool
	changed        chan struct{}
}

// TurnsOf returns the turns of a read on this worker.
func TurnsOf(b *worker.Bundle, readKey string) *Turns {
	return worker.SharedBy(b, readKey, func() *Turns { return &Turns{changed: make(chan struct{}, 1)} })
}

// Begin records the start of a turn.
func (t *Turns) Begin() { t.set(true, false) }

// End records that the runner has stored a turn, and whether the read needs another.
func (t *Turns) End(more bool) { t.set(false, !more) }

func (t *Turns) set(running, ended bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.ended = running, ended
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *Turns) state() (running, ended bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.running, t.ended
}

// fusedSideInputs returns the side inputs of the steps in r's own bundle.
func (g *Graph) fusedSideInputs(r *read) (sides []*graph.Node) {
	for _, step := range g.all(g.fused(r), hasSideInput) {
		for _, side := range step.Input[1:] {
			sides = append(sides, side.From)
		}
	}
	return sides
}

// addMetronome puts a metronome before r if r's own bundle has side inputs, all
// in the global window.
func (g *Graph) addMetronome(s beam.Scope, r *read) {
	sides := g.fusedSideInputs(r)
	if len(sides) == 0 || slices.ContainsFunc(sides, func(side *graph.Node) bool { return side.WindowingStrategy().Fn.Kind != window.GlobalWindows }) {
		return
	}
	graphedit.InsertBefore(r.step, 0, func(readers beam.PCollection) beam.PCollection {
		// At so early a watermark Prism would treat the read's side inputs as
		// complete. So a step before the metronome waits for each of them.
		for _, side := range sides {
			var await any = awaitValues
			if typex.IsKV(side.Type()) {
				await = awaitPairs
			}
			readers = beam.ParDo(s, await, beam.Reshuffle(s, readers), beam.SideInput{Input: graphedit.Collection(side)})
		}
		return beam.ParDo(s, &metronomeFn{ReadKey: r.Key}, readers)
	})
}

func awaitValues(reader []byte, _ func(*beam.T) bool) []byte         { return reader }
func awaitPairs(reader []byte, _ func(*beam.X, *beam.Y) bool) []byte { return reader }

// metronomeFn is the metronome's splittable DoFn. Each call claims one position
// of its range, and moves its watermark by one beat.
type metronomeFn struct{ ReadKey string }

func (*metronomeFn) CreateInitialRestriction([]byte) offsetrange.Restriction {
	return offsetrange.Restriction{End: 1 << 40}
}

func (*metronomeFn) SplitRestriction(_ []byte, r offsetrange.Restriction) []offsetrange.Restriction {
	return []offsetrange.Restriction{r}
}

func (*metronomeFn) RestrictionSize([]byte, offsetrange.Restriction) float64 { return 1 }

func (*metronomeFn) CreateTracker(r offsetrange.Restriction) *sdf.LockRTracker {
	return sdf.NewLockRTracker(undivided{offsetrange.NewTracker(r)})
}

// undivided splits only to checkpoint: two metronomes would be of no use.
type undivided struct{ *offsetrange.Tracker }

func (t undivided) TrySplit(fraction float64) (primary, residual any, err error) {
	if fraction > 0 {
		return t.GetRestriction(), nil, nil
	}
	return t.Tracker.TrySplit(fraction)
}

func (*metronomeFn) CreateWatermarkEstimator() *beat { return new(beat) }

// beat is the metronome's watermark. It is atomic, since a request to split may
// read it at any time.
type beat struct{ millis atomic.Int64 }

func (b *beat) CurrentWatermark() time.Time {
	return time.UnixMilli(int64(firstBeat) + b.millis.Load())
}

func (fn *metronomeFn) ProcessElement(ctx context.Context, watermark *beat, tracker *sdf.LockRTracker, reader []byte, emit func(beam.EventTime, []byte)) sdf.ProcessContinuation {
	worker.BundleOf(ctx).MarkAsSource()
	position := tracker.GetRestriction().(offsetrange.Restriction).Start
	tracker.TryClaim(position)
	watermark.millis.Store(position)
	if position == 0 {
		emit(AtEndOfRead, reader)
	}
	turns := TurnsOf(worker.BundleOf(ctx), fn.ReadKey)
	rest := time.NewTimer(beatAgainAfter)
	defer rest.Stop()
	for {
		running, ended := turns.state()
		if ended {
			tracker.TryClaim(int64(1 << 40))
			return sdf.StopProcessing()
		}
		if running {
			rest.Reset(longestRest)
		}
		select {
		case <-turns.changed:
			if running, ended := turns.state(); running || ended {
				continue
			}
		case <-rest.C:
		case <-ctx.Done():
		}
		return sdf.ResumeProcessingIn(0)
	}
}
