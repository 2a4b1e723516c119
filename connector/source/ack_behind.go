package source

import (
	"context"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

func init() {
	beam.RegisterType(reflect.TypeFor[probe]())
	register.Function1x2(keyProbe)
	register.Iter1[probe]()
	beam.RegisterType(reflect.TypeFor[probeArrivedFn]())
}

// A probe is sent down the pipeline with the time at which some acks are due.
// Its arrival behind the writes proves that their watermarks have passed that time.
//
// A probe's fields are unused, but must stay: the layout that named jobs on
// Flink store has their names.
type probe struct {
	Claim, Subscription string
	AckIDs              []string
}

// AckBehind implements [ackplan.Source].
func (fn *readFn) AckBehind(s beam.Scope, probes beam.PCollection, written []beam.PCollection) {
	all := []beam.PCollection{probes}
	for _, col := range written {
		all = append(all, beam.WindowInto(s, window.NewGlobalWindows(), col))
	}
	// A probe's own window is the instant at which it is due, so the runner
	// releases it when the slowest of the flattened watermarks has passed that.
	due := beam.WindowInto(s, window.NewFixedWindows(time.Millisecond), beam.Flatten(s, all...))
	beam.ParDo0(s, &probeArrivedFn{ReadKey: fn.Key}, beam.GroupByKey(s, beam.ParDo(s, keyProbe, due)))
}

func keyProbe(r probe) (string, probe) { return "", r }

// probeArrivedFn tells the read that its writes have passed a probe's time. It
// runs in the read's own process, so a probe needs to carry nothing but that
// time.
type probeArrivedFn struct{ ReadKey string }

func (fn *probeArrivedFn) ProcessElement(ctx context.Context, due beam.Window, _ string, _ func(*probe) bool) {
	if b := worker.BundleOf(ctx); !b.Doomed() {
		worker.Shared[acks.Dues](b, fn.ReadKey).WrittenThrough(due.MaxTimestamp())
	}
}
