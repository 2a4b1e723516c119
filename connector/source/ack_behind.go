package source

import (
	"context"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

func init() {
	register.Function2x0(keepWatermark)
	register.Function3x0(keepWatermarkOfPairs)
	register.Emitter1[receipt]()
	register.Function1x2(keyReceipt)
	register.Iter1[receipt]()
	beam.RegisterType(reflect.TypeFor[ackDueFn]())
}

// behind returns the receipts in groups, each of which comes once the watermark
// of every collection in written has passed its timestamp.
func behind(s beam.Scope, receipts beam.PCollection, written []beam.PCollection) beam.PCollection {
	all := []beam.PCollection{receipts}
	for _, col := range written {
		var empty beam.PCollection
		if typex.IsKV(col.Type()) {
			empty = beam.ParDo(s, keepWatermarkOfPairs, col)
		} else {
			empty = beam.ParDo(s, keepWatermark, col)
		}
		all = append(all, beam.WindowInto(s, window.NewGlobalWindows(), empty))
	}
	// A receipt's own window is the instant at which it is due, so the runner
	// releases it when the slowest of the flattened watermarks has passed that.
	due := beam.WindowInto(s, window.NewFixedWindows(time.Millisecond), beam.Flatten(s, all...))
	return beam.GroupByKey(s, beam.ParDo(s, keyReceipt, due))
}

func keepWatermark(beam.T, func(receipt))                {}
func keepWatermarkOfPairs(beam.X, beam.Y, func(receipt)) {}
func keyReceipt(r receipt) (string, receipt)             { return r.Subscription, r }

// AckBehind implements [ackplan.Source].
func (fn *readFn) AckBehind(s beam.Scope, receipts beam.PCollection, written []beam.PCollection) {
	beam.ParDo0(s, &ackDueFn{ReadKey: fn.Key}, behind(s, receipts, written))
}

// ackDueFn carries out the watermark rule. The read is in the same process, so
// a receipt needs to say nothing but its time.
type ackDueFn struct{ ReadKey string }

func (fn *ackDueFn) ProcessElement(ctx context.Context, due beam.Window, _ string, _ func(*receipt) bool) error {
	ledger, err := ledgerOf(ctx, fn.ReadKey)
	if err != nil {
		return worker.Fail(err)
	}
	if bundle := worker.BundleOf(ctx); !bundle.Doomed() && ledger.writtenThrough(due.MaxTimestamp()) {
		bundle.Progress()
	}
	return nil
}
