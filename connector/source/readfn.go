package source

import (
	"context"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/sdf"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/wait"
	"github.com/beampubsub/beampubsub/internal/read"
)

func init() {
	beam.RegisterType(reflect.TypeFor[readFn]())
	emitter.RegisterPaned[messageOutput]()
	register.Emitter2[beam.EventTime, probe]()
}

// messageOutput gives each message the pane that [emitter.PaneOf] has.
type messageOutput func(beam.EventTime, connector.Message)

// readFn is the read's splittable DoFn. Each element is a slot, and each call
// of ProcessElement for the [lead] slot is a turn of its reader. Beam makes and
// drops copies of the DoFn at will, so all state is in the worker's reader.
type readFn struct {
	Key    string
	Config config
	// Plan has no Rule until the read has been planned.
	Plan ackplan.ReadPlan
}

func newReadFn(name string, options []Option) *readFn {
	cfg, err := newConfig(name, options)
	if err != nil {
		panic("source.Read: " + err.Error())
	}
	return &readFn{Key: worker.NewKey(), Config: cfg}
}

// Describe implements [ackplan.Source].
func (fn *readFn) Describe() ackplan.Read {
	cfg := &fn.Config
	return ackplan.Read{
		Key: fn.Key, Name: cfg.Inputs[0].Subscription,
		MaxLease: cfg.MaxLease, WatermarkDelay: cfg.WatermarkDelay, Identity: cfg.identity(),
		EndsByItself: cfg.StopAfter > 0 || cfg.StopWhenIdle > 0,
		OfTopic:      slices.ContainsFunc(cfg.Inputs, func(in input) bool { return in.Temporary }),
	}
}

// WithPlan implements [ackplan.Source].
func (fn *readFn) WithPlan(plan ackplan.ReadPlan) ackplan.Source {
	return &readFn{Key: fn.Key, Config: fn.Config, Plan: plan}
}

func (*readFn) CreateInitialRestriction([]byte) position          { return start }
func (*readFn) SplitRestriction(_ []byte, at position) []position { return []position{at} }

func (*readFn) RestrictionSize(_ []byte, at position) float64 {
	return float64(min(untruncated(at), 1))
}

func (*readFn) CreateTracker(at position) *sdf.LockRTracker {
	return sdf.NewLockRTracker(&tracker{at})
}

// TruncateRestriction makes a runner's drain end the read, once its last bundles are committed.
func (*readFn) TruncateRestriction(rt *sdf.LockRTracker, _ []byte) position {
	return -untruncated(rt.GetRestriction().(position))
}

// The watermark's state is in milliseconds since the epoch.

func (*readFn) InitialWatermarkEstimatorState(beam.EventTime, position, []byte) int64 {
	return time.Time{}.UnixMilli()
}

func (*readFn) CreateWatermarkEstimator(state int64) *estimator {
	e := new(estimator)
	e.set(mtime.Time(state), mtime.Time(state))
	return e
}

func (*readFn) WatermarkEstimatorState(e *estimator) int64 { return e.state.Load() }

// estimator stands in for Beam's manual watermark estimator, which has no lock
// although a request to split reads it while a turn is running. The runner
// keeps state for the next turn, and takes reported as the read's watermark.
type estimator struct{ state, reported atomic.Int64 }

func (e *estimator) set(state, reported mtime.Time) {
	e.state.Store(int64(state))
	e.reported.Store(int64(reported))
}

// CurrentWatermark implements [sdf.WatermarkEstimator].
func (e *estimator) CurrentWatermark() time.Time { return time.UnixMilli(e.reported.Load()) }

// ProcessElement declares a BundleFinalization only so that runners finalize its bundles.
func (fn *readFn) ProcessElement(ctx context.Context, output *estimator, _ beam.BundleFinalization, rt *sdf.LockRTracker, slot []byte,
	emit messageOutput, emitProbe func(beam.EventTime, probe),
) (sdf.ProcessContinuation, error) {
	at, next := rt.GetRestriction().(position), newPosition()
	truncated := at < finished
	if truncated {
		next = -next
	}
	if !rt.TryClaim(next) {
		return sdf.StopProcessing(), nil
	}
	bundle, err := worker.Current(ctx)
	if err != nil {
		return sdf.StopProcessing(), worker.Fail(err)
	}
	lead, from := leadOf(bundle, fn.Key, slot), mtime.Time(output.state.Load())
	to, more := max(from, mtime.Time(lead.watermark.Load())), !lead.ended.Load()
	if lead.slot == string(slot) {
		pane := emitter.PaneOf(bundle)
		to, more, err = fn.turn(ctx, slot, read.Request{
			At: untruncated(at), Next: untruncated(next), Truncated: truncated, Fresh: untruncated(at) == start, Watermark: from,
			Emit: func(at beam.EventTime, stamp typex.PaneInfo, m connector.Message) {
				*pane = stamp
				emit(at, m)
			},
			Probe: func(due beam.EventTime) { emitProbe(due, probe{}) },
		})
		if err != nil {
			return sdf.StopProcessing(), err
		}
		lead.watermark.Store(int64(to))
		lead.ended.Store(!more)
	}
	if !more {
		rt.TryClaim(finished)
		return sdf.StopProcessing(), nil
	}
	reported := to
	if fn.Plan.Exact {
		reported = checkpointed(bundle, fn.Key, slot, from, to)
	}
	output.set(to, reported)
	// No delay: a turn does its own waiting, which a new message can cut short.
	return sdf.ResumeProcessingIn(0), nil
}

// turn returns the reader's new watermark, and whether it is to have another turn.
func (fn *readFn) turn(ctx context.Context, slot []byte, request read.Request) (watermark mtime.Time, more bool, err error) {
	config := read.Config{Key: fn.Key, Options: fn.Config.Options, TimestampFunc: fn.Config.timestampFunc(), Plan: fn.Plan}
	for _, in := range fn.Config.Inputs {
		config.Inputs = append(config.Inputs, read.Input{Subscription: in.Subscription, Create: in.request(), Temporary: in.Temporary})
	}
	reader, err := read.Open(ctx, config, string(slot))
	if err != nil {
		return 0, false, worker.Fail(err)
	}
	bundle := worker.BundleOf(ctx)
	*slotOfTurn(bundle) = slot
	turns := ackplan.TurnsOf(bundle, fn.Key)
	turns.Begin()
	if watermark, more, err = reader.Turn(ctx, request); err == nil {
		bundle.OnOutcome(func(bool) { turns.End(more) })
	}
	return watermark, more, err
}

// Resources implements [ackplan.Client].
func (fn *readFn) Resources() []wait.Resource {
	var resources []wait.Resource
	for _, in := range fn.Config.Inputs {
		r := wait.Resource{Connection: fn.Config.Connection, Name: in.Subscription}
		if in.Create != nil {
			r.CreatedByJob, r.CreatedFrom = true, []string{in.Create.Topic}
			if dead := in.Create.DeadLetterTopic; dead != "" {
				r.CreatedFrom = append(r.CreatedFrom, dead)
			}
		}
		resources = append(resources, r)
	}
	if topic := fn.Config.DeadLetterTopic; topic != "" {
		resources = append(resources, wait.Resource{Connection: fn.Config.Connection, Name: topic})
	}
	return resources
}

// position is the restriction of a reader. Pub/Sub has no offsets, so a
// position only names the turn that comes next: each turn draws a new one for
// its residual. A reader that is given any other position than the one it drew
// knows that the runner has gone back to a checkpoint, and has thrown away what
// was emitted since.
//
// A runner's drain truncates it to its negative, and later turns keep that sign.
//
// Runners checkpoint it, so its encoding must not change.
type position = int64

const (
	finished position = 0
	start    position = 1
)

func newPosition() position { return start + 1 + rand.Int64N(1<<62) }

func untruncated(at position) position { return max(at, -at) }

// tracker splits only to checkpoint: the service shares a subscription out
// among readers, so there is nothing to divide.
type tracker struct{ at position }

// TryClaim moves to the position of the next turn, which may be finished.
func (t *tracker) TryClaim(next any) bool {
	if t.at == finished {
		return false
	}
	t.at = next.(position)
	return true
}

func (t *tracker) TrySplit(fraction float64) (primary, residual any, err error) {
	if fraction > 0 || t.at == finished {
		return t.at, nil, nil
	}
	residual, t.at = t.at, finished
	return finished, residual, nil
}

func (t *tracker) GetError() error                        { return nil }
func (t *tracker) GetProgress() (done, remaining float64) { return 0, 1 }
func (t *tracker) GetRestriction() any                    { return t.at }
func (t *tracker) IsDone() bool                           { return t.at == finished }
func (t *tracker) IsBounded() bool                        { return t.at <= finished }
