package worker

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"

	"github.com/beampubsub/beampubsub/connector"
)

// Carry lets a step that is fused with the source finish a message in a later
// bundle, so that one slow message does not hold up its bundle and all after it.
//
// The step counts the message as unfinished. The source then treats it as not
// yet read: it is neither acked nor passed by the watermark until the end of
// the turn in which its count is back at zero. A bundle has one Carry, which is
// for the goroutine that runs the bundle.
type Carry struct {
	// Reader stands for the source's reader whose turn it is. It is nil with no source.
	Reader Reader
	// Emitting is the message that the element now passing was made from, as far
	// as the source or the last carrying step can tell.
	Emitting Origin

	steps []func(TurnEnd) error
}

// Reader is only ever compared.
type Reader any

// Origin is a message that is being emitted.
type Origin struct {
	ID   string
	Data []byte
	// Nth counts, from 1, what its emitter has emitted in this bundle.
	Nth int
	// Unfinished counts the steps that have not finished the message.
	Unfinished *int32
}

// Covers reports whether m, the nth element that a step has got in this bundle,
// is made from the origin alone. A step in between may have merged others into
// it, whose acks would not wait. It has not if the data is the very same, or if
// it has let one element through for each that it got.
func (o Origin) Covers(m *connector.Message, nth int) bool {
	sameData := len(m.Data) == len(o.Data) && (len(m.Data) == 0 || &m.Data[0] == &o.Data[0])
	return o.Unfinished != nil && m.ID == o.ID && (sameData || nth == o.Nth)
}

// TurnEnd says how long a step should wait for its unfinished messages.
type TurnEnd int

// The ends of a turn.
const (
	MoreToRead TurnEnd = iota // Do not wait.
	Starved                   // Nothing comes until some are acked: wait a little.
	Stopping                  // Finish what has begun. The rest is handed back.
)

// Carry returns the bundle's Carry.
func (b *Bundle) Carry() *Carry {
	c, existed := b.worker.shared.LoadOrStore(b, new(Carry))
	if !existed {
		b.OnEnd(func(bool) { b.worker.shared.Delete(b) })
	}
	return c.(*Carry)
}

// Join is for a step's StartBundle. At the end of each turn, settle must emit
// what the step has finished.
func (c *Carry) Join(settle func(TurnEnd) error) { c.steps = append(c.steps, settle) }

// Joined reports whether any step may leave messages unfinished.
func (c *Carry) Joined() bool { return len(c.steps) > 0 }

// Settle is for the source, before it decides what its turn has finished.
func (c *Carry) Settle(end TurnEnd) error {
	c.Emitting = Origin{}
	// Beam starts a bundle in the last step first.
	for _, settle := range slices.Backward(c.steps) {
		if err := settle(end); err != nil {
			return err
		}
	}
	return nil
}

// TimeForCalls returns how long users' calls may go on, once a stop has begun.
// They get half of its budget, which leaves their bundles time to end.
func (j *Job) TimeForCalls() time.Duration { return time.Until(j.closeDeadline()) - j.budget/2 }

// NoteCancelledCalls is for a step that is about to fail its bundle only because
// its calls were cancelled.
func (j *Job) NoteCancelledCalls() { j.cancelledCalls.Store(true) }

// CancelledCalls reports whether some step called [Job.NoteCancelledCalls].
func (j *Job) CancelledCalls() bool { return j.cancelledCalls.Load() }

// Outlasting returns a context with the values of a bundle's, for goroutines
// that outlast the bundle. Beam's metrics do nothing with it, since they belong
// to the bundle's goroutine and would crash under concurrent use.
func Outlasting(ctx context.Context) context.Context {
	return withoutMetrics{context.WithoutCancel(ctx)}
}

type withoutMetrics struct{ context.Context }

var metricsPackage = reflect.TypeFor[metrics.Store]().PkgPath()

func (c withoutMetrics) Value(key any) any {
	if key != nil && reflect.TypeOf(key).PkgPath() == metricsPackage {
		return nil
	}
	return c.Context.Value(key)
}
