package worker

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/rtrackers/offsetrange"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
)

func init() {
	register.Function3x0(eachSubtask)
	register.Emitter1[[]byte]()
	beam.RegisterType(reflect.TypeFor[awaitDrainFn]())
}

// EndOfTime is a watermark that only a finished source passes.
var EndOfTime = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

// BeganAfterDrain reports whether Flink was draining the job when the bundle began.
// The drain then commits this bundle, and all before it.
func (b *Bundle) BeganAfterDrain() bool { return b.afterDrain }

// DrainWithFlink adds a branch that closes [Bundle.Draining] on every worker
// when Flink is told to drain the job.
//
// Flink does not tell a splittable DoFn to stop, and would wait for it for
// ever. But it does resume every paused one at once, so the branch pauses in
// each subtask for a century, and takes being woken as the sign.
func DrainWithFlink(s beam.Scope) {
	s = s.Scope("beampubsub.AwaitDrain")
	beam.ParDo(s, &awaitDrainFn{}, beam.ParDo(s, eachSubtask, beam.Impulse(s)))
}

func eachSubtask(ctx context.Context, _ []byte, emit func([]byte)) {
	for _, key := range NewSlots(ctx).Keys() {
		emit(key)
	}
}

// awaitDrainFn claims position 0 when the job starts and 1 when it drains.
type awaitDrainFn struct{}

func (*awaitDrainFn) CreateInitialRestriction([]byte) offsetrange.Restriction {
	return offsetrange.Restriction{End: 2}
}

func (*awaitDrainFn) SplitRestriction(_ []byte, r offsetrange.Restriction) []offsetrange.Restriction {
	return []offsetrange.Restriction{r}
}

func (*awaitDrainFn) RestrictionSize([]byte, offsetrange.Restriction) float64 { return 1 }

func (*awaitDrainFn) CreateTracker(r offsetrange.Restriction) *sdf.LockRTracker {
	return sdf.NewLockRTracker(offsetrange.NewTracker(r))
}

func (*awaitDrainFn) CreateWatermarkEstimator() *sdf.ManualWatermarkEstimator {
	return &sdf.ManualWatermarkEstimator{State: EndOfTime}
}

// ProcessElement emits nothing, but Beam reports a watermark only for an output.
func (*awaitDrainFn) ProcessElement(ctx context.Context, _ *sdf.ManualWatermarkEstimator, tracker *sdf.LockRTracker, _ []byte, _ func([]byte)) sdf.ProcessContinuation {
	position := tracker.GetRestriction().(offsetrange.Restriction).Start
	tracker.TryClaim(position)
	if position == 0 {
		return sdf.ResumeProcessingIn(100 * 365 * 24 * time.Hour)
	}
	w := BundleOf(ctx).worker
	w.flinkDrains.Store(true)
	w.drain()
	tracker.TryClaim(int64(2))
	return sdf.StopProcessing()
}

// endForeignStreams ends the steps of [Options.ForeignStreams] once the job drains,
// by dropping their residuals from a bundle's response. Flink does not tell them to
// stop, and would resume them for ever.
func (w *worker) endForeignStreams(ctx context.Context, done *fnpb.ProcessBundleResponse) {
	select {
	case <-w.draining:
	default:
		if !Ending(ctx) {
			return
		}
	}
	ids := optionsOf(ctx).ForeignStreams
	done.ResidualRoots = slices.DeleteFunc(done.ResidualRoots, func(rest *fnpb.DelayedBundleApplication) bool {
		id, _, _ := strings.Cut(rest.GetApplication().GetTransformId(), "/") // The runner adds the name of a part.
		return slices.Contains(ids, id)
	})
}
