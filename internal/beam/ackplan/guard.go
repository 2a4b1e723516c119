package ackplan

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

func init() {
	beam.RegisterType(reflect.TypeFor[noteValueFn]())
	beam.RegisterType(reflect.TypeFor[notePairFn]())
	beam.RegisterType(reflect.TypeFor[guardValueFn]())
	beam.RegisterType(reflect.TypeFor[guardPairFn]())
}

// Reported is the watermark that a read last gave the runner, as an mtime.Time.
type Reported struct{ atomic.Int64 }

// ReportedBy returns that of a read on this worker.
func ReportedBy(b *worker.Bundle, readKey string) *Reported {
	return worker.SharedBy(b, readKey, func() *Reported {
		reported := new(Reported)
		reported.Store(int64(mtime.MinTimestamp))
		return reported
	})
}

// A timeGuard watches the timestamps that one of the user's steps gives its
// output. An element that is moved too far forward would be acked before it is
// written, so that fails the job. One that is moved back into a closed window
// would be dropped and then acked, so it is given its former time again.
type timeGuard struct {
	ID, Step, ReadKey, Subscription string
	// Timing is that of the steps after this one, and Strict the same with no allowed lateness.
	Timing, Strict Timing
	KeepFor        mtime.Time
	// AfterGrouping says that the step's input has the time of its window's end.
	AfterGrouping bool
}

func (g inMemory) newTimeGuard(step *graph.MultiEdge, r *read) *timeGuard {
	if step.DoFn.IsSplittable() {
		return nil // It runs in a bundle of its own, where its input's time cannot be noted.
	}
	var timing Timing
	for _, out := range outputs(step) {
		timing = timing.with(g.timingOf(out, r.reached, g.hopOf)...)
	}
	return &timeGuard{
		ID: worker.NewKey(), Step: label(step), ReadKey: r.Key, Subscription: r.Name,
		Timing: timing, Strict: timing.withoutLateness(), KeepFor: mtime.FromDuration(g.KeepFor),
		AfterGrouping: typex.IsCoGBK(step.Input[0].From.Type()),
	}
}

// wrap puts one step before step, which notes each element's time, and one after each output.
func (guard *timeGuard) wrap(s beam.Scope, step *graph.MultiEdge, all []*graph.MultiEdge) {
	if !guard.AfterGrouping {
		graphedit.InsertBefore(step, 0, func(col beam.PCollection) beam.PCollection {
			if typex.IsKV(col.Type()) {
				return beam.ParDo(s, &notePairFn{guard.ID}, col)
			}
			return beam.ParDo(s, &noteValueFn{guard.ID}, col)
		})
	}
	for _, out := range outputs(step) {
		graphedit.Redirect(all, out, func(col beam.PCollection) beam.PCollection {
			if typex.IsKV(col.Type()) {
				return beam.ParDo(s, &guardPairFn{*guard}, col)
			}
			return beam.ParDo(s, &guardValueFn{*guard}, col)
		})
	}
}

// inputTime returns where a bundle keeps the time of the element that a guarded step is working on.
func inputTime(ctx context.Context, guardID string) *mtime.Time {
	return worker.Local[mtime.Time](worker.BundleOf(ctx), guardID)
}

func (guard *timeGuard) check(ctx context.Context, w beam.Window, moved mtime.Time) (mtime.Time, error) {
	former := w.MaxTimestamp()
	if !guard.AfterGrouping {
		former = *inputTime(ctx, guard.ID)
	}
	if moved-former > guard.KeepFor {
		return 0, worker.Fail(errs.Permanent(fmt.Errorf("%s moved an element %v forward, but its ack waits only for %v: raise %s, or give the time to the read with source.TimestampFunc",
			guard.Step, duration(moved-former), duration(guard.KeepFor), keepFor)))
	}
	// The element was safe at its former time, and so is in the same windows.
	if _, same := guard.Strict.Follow(moved, former); moved >= former || same {
		return moved, nil
	}
	b := worker.BundleOf(ctx)
	watermark := mtime.Time(ReportedBy(b, guard.ReadKey).Load())
	if b.Subscription == "" {
		watermark = max(watermark, former) // Behind a shuffle it can move that far before this bundle ends.
	}
	if _, taken := guard.Timing.Follow(moved, watermark); taken {
		return moved, nil
	}
	metrics.ForSource(guard.Subscription).Moved.Inc()
	worker.Shared[sync.Once](b, guard.ID).Do(func() {
		logs.Warn("a step moved an element back into a window that may have closed, so it keeps its former time and lands in a later window; further ones are only counted: give the time to the read with source.TimestampFunc, or allow more with beam.AllowedLateness",
			"subscription", guard.Subscription, "step", guard.Step, "by", duration(former-moved))
	})
	return former, nil
}

type (
	noteValueFn  struct{ GuardID string }
	notePairFn   struct{ GuardID string }
	guardValueFn struct{ Guard timeGuard }
	guardPairFn  struct{ Guard timeGuard }
)

func (fn *noteValueFn) ProcessElement(ctx context.Context, at beam.EventTime, value beam.T) beam.T {
	*inputTime(ctx, fn.GuardID) = at
	return value
}

func (fn *notePairFn) ProcessElement(ctx context.Context, at beam.EventTime, key beam.X, value beam.Y) (beam.X, beam.Y) {
	*inputTime(ctx, fn.GuardID) = at
	return key, value
}

func (fn *guardValueFn) ProcessElement(ctx context.Context, w beam.Window, at beam.EventTime, value beam.T) (beam.EventTime, beam.T, error) {
	at, err := fn.Guard.check(ctx, w, at)
	return at, value, err
}

func (fn *guardPairFn) ProcessElement(ctx context.Context, w beam.Window, at beam.EventTime, key beam.X, value beam.Y) (beam.EventTime, beam.X, beam.Y, error) {
	at, err := fn.Guard.check(ctx, w, at)
	return at, key, value, err
}
