package source

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/residue"
)

func init() {
	beam.RegisterType(reflect.TypeFor[receipt]())
	register.Function2x0(keepWatermark)
	register.Function3x0(keepWatermarkOfPairs)
	register.Emitter1[receipt]()
	register.Function1x2(keyReceipt)
	register.DoFn3x1[context.Context, string, func(*receipt) bool, error](&ackFn{})
	register.Iter1[receipt]()
}

// Receipts stands for the acks of a [ReadWithReceipts]. Give it to [AckAfter].
type Receipts struct {
	read     *readFn
	receipts beam.PCollection
}

// receipt travels through the pipeline in place of a claim, stamped with the
// time at which the claim is due. Runners checkpoint it, so fields may only be added.
type receipt struct {
	Claim        string
	Subscription string
	// AckIDs is empty on Prism, where the claim is always at hand.
	AckIDs []string
}

// ReadWithReceipts is [Read] for pipelines that group, shuffle or flatten on a
// runner without durable state. Its messages are acked by [AckAfter].
//
// It fails the job on an ordered subscription, which would withhold a key's
// messages until the last were acked.
func ReadWithReceipts(s beam.Scope, name string, options ...Option) (beam.PCollection, Receipts) {
	fn := newReadFn("source.ReadWithReceipts", name, options)
	fn.WithReceipts = true
	messages, receipts := read(s.Scope("source.ReadWithReceipts"), fn)
	return messages, Receipts{fn, receipts}
}

// AckAfter acks each message once the watermark of every PCollection in written
// has passed the end of the message's last window. Give it an output of each
// step that writes, such as a sink's Done: their elements do not matter. On Flink
// the ack then waits for the next checkpoint.
//
// windows are the fixed or sliding windows that the messages are put in, or nil
// for a pipeline that only shuffles or flattens. AckAfter panics for sessions,
// whose end is unknown, and for windows that outlast [MaxLease].
func AckAfter(s beam.Scope, receipts Receipts, windows *window.Fn, written ...beam.PCollection) {
	if err := receipts.bind(windows, len(written)); err != nil {
		panic(fmt.Sprintf("source.AckAfter: %v", err))
	}
	s = s.Scope("source.AckAfter")
	all := []beam.PCollection{receipts.receipts}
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
	ack := &ackFn{Key: receipts.read.Key, Connection: receipts.read.Config.Connection}
	beam.ParDo0(s, ack, beam.GroupByKey(s, beam.ParDo(s, keyReceipt, due)))
}

func keepWatermark(beam.T, func(receipt))                {}
func keepWatermarkOfPairs(beam.X, beam.Y, func(receipt)) {}
func keyReceipt(r receipt) (string, receipt)             { return r.Subscription, r }

// ackWindows says when a message is due. Fixed windows are sliding windows whose
// period is their size.
type ackWindows struct {
	Period, Size time.Duration
	given        *window.Fn
}

// unwindowedPeriod groups the acks of a pipeline without windows.
const unwindowedPeriod = 250 * time.Millisecond

// end returns the end of the last window that holds t. It is past that window's
// last instant, at which a runner holds the watermark for the window's output.
func (w ackWindows) end(t mtime.Time) mtime.Time {
	return max(t-t%mtime.FromDuration(w.Period)+mtime.FromDuration(w.Size), t+1)
}

// bind tells the read its windows. It is not serialized until the pipeline is built.
func (r Receipts) bind(windows *window.Fn, written int) error {
	switch {
	case r.read == nil:
		return errors.New("the receipts must come from ReadWithReceipts")
	case r.read.Windows.Period != 0:
		return errors.New("these receipts were given to AckAfter already: give one call the outputs of all the writes")
	case written == 0:
		return errors.New("it needs the output of at least one write, such as a sink's Done")
	case windows == nil:
		windows = window.NewGlobalWindows()
	}
	w := ackWindows{Period: windows.Period, Size: windows.Size, given: windows}
	switch windows.Kind {
	case window.GlobalWindows:
		w.Period, w.Size = unwindowedPeriod, unwindowedPeriod
	case window.FixedWindows:
		w.Period = w.Size
	case window.SlidingWindows:
	default:
		return fmt.Errorf("the end of windows %v is unknown when a message is read, so it could be acked early: use fixed or sliding windows, or source.Read on Flink", windows)
	}
	cfg := &r.read.Config
	switch {
	case w.Period < time.Millisecond || w.Size < time.Millisecond:
		return fmt.Errorf("windows %v are shorter than Beam's millisecond", windows)
	case w.Size+cfg.WatermarkDelay >= cfg.MaxLease:
		return fmt.Errorf("a window of %v closes %v later still, but leases end after %v: raise source.MaxLease", w.Size, cfg.WatermarkDelay, cfg.MaxLease)
	}
	r.read.Windows = w
	return nil
}

// ackFn acks the claims whose receipts have come due.
type ackFn struct {
	Key        string
	Connection connector.Connection
}

// AcksFor implements [shape.Acker].
func (fn *ackFn) AcksFor() string { return fn.Key }

func (fn *ackFn) ProcessElement(ctx context.Context, subscription string, next func(*receipt) bool) error {
	ledger, err := ledgerOf(ctx, fn.Key)
	if err != nil {
		return worker.Fail(err)
	}
	bundle := worker.BundleOf(ctx)
	for r := (receipt{}); next(&r) && !bundle.Doomed(); r = (receipt{}) {
		bundle.Progress()
		if bundle.OnPrism() {
			ledger.ack(r.Claim)
			continue
		}
		// Another process may have read these. An ack ID works from any connection.
		acker, err := worker.Open(ctx, fn.Key+"/ack/"+subscription, residue.Subscriber, subscription, func() (*subscriber.Subscriber, error) {
			return subscriber.Open(subscriber.Config{Subscription: subscription, Connection: fn.Connection})
		})
		if err != nil {
			return worker.Fail(err)
		}
		// On Flink a watermark can slip past a write that has just failed. A checkpoint cannot.
		claim, ackIDs := r.Claim, r.AckIDs
		bundle.OnFinalize(func() {
			if !ledger.ack(claim) {
				acker.AckIDs(ackIDs)
			}
		})
	}
	return nil
}
