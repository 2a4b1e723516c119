package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

func init() {
	register.DoFn7x2[context.Context, *estimator, beam.BundleFinalization, *sdf.LockRTracker, []byte,
		func(beam.EventTime, connector.Message), func(beam.EventTime, receipt), sdf.ProcessContinuation, error](&readFn{})
	register.Emitter2[beam.EventTime, connector.Message]()
	register.Emitter2[beam.EventTime, receipt]()
}

// readFn is the splittable DoFn. Each element is a reader, and each call of
// ProcessElement one turn of it. It keeps no state, since Beam makes and drops
// copies of it at will: that is in the worker's reader.
type readFn struct {
	Key    string
	Config config
	// WithReceipts is set by ReadWithReceipts, and Windows later by AckAfter.
	WithReceipts bool
	Windows      ackWindows
}

func newReadFn(transform, name string, options []Option) *readFn {
	cfg, err := newConfig(name, options)
	if err != nil {
		panic(fmt.Sprintf("%s: %v", transform, err))
	}
	return &readFn{Key: worker.NewKey(), Config: cfg}
}

// Describe implements [ackplan.Source].
func (fn *readFn) Describe() ackplan.Read {
	return ackplan.Read{Key: fn.Key, Name: fn.Config.Inputs[0].Subscription, WithReceipts: fn.WithReceipts, Windows: fn.Windows.given}
}

// Finish implements [ackplan.Source].
func (fn *readFn) Finish(ctx context.Context) error {
	var errs []error
	for _, in := range fn.Config.Inputs {
		errs = append(errs, in.deleteTemporary(ctx, fn.Config.Connection))
	}
	return errors.Join(errs...)
}

func (*readFn) CreateInitialRestriction([]byte) position          { return start }
func (*readFn) SplitRestriction(_ []byte, at position) []position { return []position{at} }

func (*readFn) RestrictionSize(_ []byte, at position) float64 {
	return float64(min(at, 1))
}

func (*readFn) CreateTracker(at position) *sdf.LockRTracker {
	return sdf.NewLockRTracker(&tracker{at})
}

// TruncateRestriction makes a runner's drain end the read.
func (*readFn) TruncateRestriction(*sdf.LockRTracker, []byte) position { return finished }

// The watermark's state is in milliseconds since the epoch.

func (*readFn) InitialWatermarkEstimatorState(beam.EventTime, position, []byte) int64 {
	return time.Time{}.UnixMilli()
}

func (*readFn) CreateWatermarkEstimator(state int64) *estimator {
	e := new(estimator)
	e.millis.Store(state)
	return e
}

func (*readFn) WatermarkEstimatorState(e *estimator) int64 { return e.millis.Load() }

// estimator stands in for Beam's manual one, which has no lock although a
// request to split reads it while a turn is running.
type estimator struct{ millis atomic.Int64 }

// CurrentWatermark implements [sdf.WatermarkEstimator].
func (e *estimator) CurrentWatermark() time.Time { return time.UnixMilli(e.millis.Load()) }

func (e *estimator) update(t time.Time) { e.millis.Store(t.UnixMilli()) }

// ProcessElement declares a BundleFinalization only so that runners finalize its bundles.
func (fn *readFn) ProcessElement(ctx context.Context, output *estimator, _ beam.BundleFinalization, rt *sdf.LockRTracker, readerKey []byte,
	emit func(beam.EventTime, connector.Message), emitReceipt func(beam.EventTime, receipt),
) (sdf.ProcessContinuation, error) {
	at, next := rt.GetRestriction().(position), newPosition()
	if !rt.TryClaim(next) {
		return sdf.StopProcessing(), nil
	}
	r, err := openReader(ctx, fn, string(readerKey))
	if err != nil {
		return sdf.StopProcessing(), worker.Fail(err)
	}
	r.turns.Lock()
	defer r.turns.Unlock()
	r.moveTo(at, next)
	t := newTurn(ctx, r, output.CurrentWatermark(), emit, emitReceipt)
	more, err := t.run()
	if err != nil {
		return sdf.StopProcessing(), worker.Fail(err)
	}
	output.update(t.watermark)
	if !more {
		rt.TryClaim(finished)
		return sdf.StopProcessing(), nil
	}
	// The waiting is done inside the turn, where a message can end it.
	return sdf.ResumeProcessingIn(0), nil
}
