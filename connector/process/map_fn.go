package process

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	beammetrics "github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/dofn"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// An outcome comes long after its element, so these outputs go through package
// emitter, which can give it that element's time and windows.
type (
	valuesOutput   func(beam.X)
	failuresOutput func(beam.Y)
)

func init() {
	emitter.Register[valuesOutput]()
	emitter.Register[failuresOutput]()
	dofn.Register(func(fn *mapFn) func(context.Context, beam.T, valuesOutput, failuresOutput) error {
		return fn.ProcessElement
	}, register.Function4x1)
}

const (
	// starvedWait is how long a reader that can get nothing more waits for its
	// turn's calls, so as to ack them in that turn.
	starvedWait = 200 * time.Millisecond

	// The source's flow control bounds the messages that calls hold. These bound the
	// calls that must finish within their bundle.
	maxAwaited, maxAwaitedBytes = 20_000, 64 << 20
)

// mapFn hands each element to its worker's pool, and emits the outcomes.
//
// Fused with the source, it holds the message of a call that is not finished, and
// leaves it to a later bundle. Otherwise a bundle ends only when all its calls have.
type mapFn struct {
	Key     string
	Callee  callee
	Config  calls.Config
	Batches bool

	id      string // The ID of its transform.
	probe   emitter.Probe
	windows []typex.Window // a copy of the latest element's

	// Of the current bundle.
	bundle   *worker.Bundle
	pool     *pool
	holds    *acks.Bundle
	namer    *rows.Namer // Nil unless it is behind a grouping.
	values   valuesOutput
	failures failuresOutput
	backlogs map[string]*backlog
	// hasFailures says that some transform reads the failures.
	hasFailures bool
	got, put    int // how many elements have come in, and values gone out
	// patience is the LongestPatience of the calls that the bundle waits for. stalled
	// says that one of those has failed after retries.
	began    time.Time
	patience time.Duration
	stalled  bool
}

// Function implements ackplan.Caller.
func (fn *mapFn) Function() string { return fn.Config.Name }

func (fn *mapFn) StartBundle(ctx context.Context, values valuesOutput, failures failuresOutput) error {
	p, err := fn.openPool(ctx)
	if err != nil {
		return worker.Fail(err)
	}
	backlogs := map[string]*backlog{}
	fn.pool, fn.values, fn.failures, fn.backlogs, fn.got, fn.put = p, values, failures, backlogs, 0, 0
	fn.id, fn.bundle, fn.namer = beammetrics.GetTransformID(ctx), worker.BundleOf(ctx), rows.NamerOf(ctx)
	fn.began, fn.patience, fn.stalled = time.Now(), p.stalls.longestPatience(fn.bundle.Task()), false
	failures(&fn.probe)
	fn.holds, fn.hasFailures = acks.Of(fn.bundle), fn.probe.IsRead
	fn.holds.OnTurnEnd(func(end acks.TurnEnd) error { return fn.settle(ctx, end) })
	fn.bundle.OnEnd(func(succeeded bool) {
		if !succeeded {
			for reader, b := range backlogs {
				p.abandon(reader, b)
			}
		}
	})
	return nil
}

func (fn *mapFn) ProcessElement(ctx context.Context, value beam.T, values valuesOutput, _ failuresOutput) error {
	values(&fn.probe)
	if !window.IsEqualList(fn.windows, fn.probe.Current.Windows) {
		fn.windows = slices.Clone(fn.probe.Current.Windows)
	}
	b := fn.backlog()
	c := &calls.Call[element]{Tag: element{value: value, place: fn.probe.Current, origin: fn.holds.Emitting.Message, turn: b.turn}}
	c.Tag.place.Windows, c.Tag.note = fn.windows, fn.holds.Emitting.Note()
	m := c.Tag.message()
	if c.Bytes = len(m.Data); acks.IsOrdered(fn.bundle, &m) {
		c.Key = calls.Key{Subscription: m.Subscription, Name: m.OrderingKey}
	}
	if note := c.Tag.note; note != nil && fn.hasFailures {
		note.Begin()
		_, c.Tag.kills = note.Knows(c.Tag.origin)
	}
	fn.got++
	b.ofThisTurn++
	if c.Tag.hold = fn.holds.HoldForCall(fn.holds.Step(fn.id), value, fn.got); c.Tag.hold != nil {
		b.Add(c)
		_, err := fn.emitFinished(b)
		return err
	}
	b.awaited++
	c.LongestPatience = fn.patience
	b.Add(c)
	return fn.await(ctx, b, nil, func(left calls.Load) bool {
		hasRoom := left.Untried <= fn.Config.Concurrency*fn.Config.BatchSize && b.awaited < maxAwaited && left.Bytes < maxAwaitedBytes
		return hasRoom || b.awaited <= max(fn.Config.Concurrency, fn.Config.BatchSize)
	})
}

func (fn *mapFn) FinishBundle(ctx context.Context, _ valuesOutput, _ failuresOutput) error {
	for _, b := range fn.backlogs {
		if b.awaited == 0 {
			continue
		}
		if err := fn.await(ctx, b, nil, func(calls.Load) bool { return b.awaited == 0 }); err != nil {
			return err
		}
		if b.awaited > 0 {
			// Only a failed bundle keeps its messages from being acked.
			fn.bundle.Job().NoteCancelledCalls()
			return worker.Fail(fmt.Errorf("the stop cancelled the calls of %s for %d messages", fn.Config.Name, b.awaited))
		}
	}
	if fn.stalled && fn.bundle.Runner.Checkpoints {
		fn.pool.stalls.add(fn.bundle.Task(), time.Since(fn.began))
	}
	return nil
}

func (fn *mapFn) backlog() *backlog {
	reader := fn.holds.Reader
	b := fn.backlogs[reader]
	if b == nil {
		b = fn.pool.backlogOf(reader)
		fn.backlogs[reader] = b
	}
	return b
}

// settle is called at the end of each of the source's turns.
func (fn *mapFn) settle(ctx context.Context, end acks.TurnEnd) error {
	b := fn.backlog()
	defer func() { b.turn, b.ofThisTurn = b.turn+1, 0 }()
	for _, hold := range b.emitted {
		fn.holds.FinishCall(hold)
	}
	b.emitted = nil
	switch end {
	case acks.Starved:
		return fn.await(ctx, b, time.After(starvedWait), func(calls.Load) bool { return b.ofThisTurn == 0 })
	case acks.Stopping:
		halted := false
		return fn.await(ctx, b, nil, func(left calls.Load) bool {
			if halted {
				return left.Running == 0
			}
			if halted = b.awaited == 0; halted {
				b.Halt()
			}
			return left.Unfinished == 0
		})
	default:
		_, err := fn.emitFinished(b)
		return err
	}
}

// await emits outcomes as they come: until there is enough, until the timeout,
// or until a stop has cancelled the calls and no more will come.
func (fn *mapFn) await(ctx context.Context, b *backlog, timeout <-chan time.Time, enough func(left calls.Load) bool) error {
	var stuck <-chan time.Time
	limit := max(longestStall, 2*fn.Config.Timeout)
	for cancelled, before := fn.pool.cancelled.Done(), 0; ; {
		left, err := fn.emitFinished(b)
		if err != nil || enough(left) || cancelled == nil && left.Running == 0 {
			return err
		}
		if fn.bundle.Runner.Checkpoints && left.Unfinished != before {
			stuck, before = time.After(limit), left.Unfinished
		}
		select {
		case <-b.Changed():
		case <-cancelled:
			cancelled = nil
		case <-timeout:
			return nil
		case <-stuck:
			return worker.Fail(fmt.Errorf("no call of %s has succeeded for %v, and a checkpoint cannot wait much longer; its %d elements will come again", fn.Config.Name, limit, left.Unfinished))
		case <-fn.pool.gaveUp.Done():
			_, err := fn.emitFinished(b)
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (fn *mapFn) emitFinished(b *backlog) (calls.Load, error) {
	finished, left, err := b.Take()
	if err != nil {
		return left, worker.Fail(errs.Permanent(err))
	}
	if len(finished) == 0 {
		return left, nil
	}
	// The source may be in the middle of emitting another message.
	interrupted := fn.holds.Emitting
	for _, c := range finished {
		if err := fn.emit(c); err != nil {
			return left, err
		}
		switch {
		case c.Tag.hold == nil:
			_, atOnce := errors.AsType[*calls.PermanentError](c.Err)
			b.awaited, fn.stalled = b.awaited-1, fn.stalled || c.Err != nil && !atOnce
		case fn.holds.InTurn():
			fn.holds.FinishCall(c.Tag.hold)
		default:
			b.emitted = append(b.emitted, c.Tag.hold)
		}
		if c.Tag.turn == b.turn {
			b.ofThisTurn--
		}
	}
	fn.holds.Emitting = interrupted
	return left, nil
}

var errNilResult = Permanent(errors.New("the function returned a nil pointer and no error: return process.ErrSkip to filter a message out"))

// emit emits the outcome of c. It returns an error of the transforms that follow as it is.
func (fn *mapFn) emit(c *calls.Call[element]) error {
	// Beam cannot encode such a result, and would fail the job.
	if v := reflect.ValueOf(c.Value); c.HasValue && (!v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()) {
		metrics.ForProcess(fn.Config.Name).Failed.Inc()
		c.Err = errNilResult
	}
	at := &c.Tag.place
	if c.Err == nil && !c.HasValue || !fn.holds.EmitCall(c.Tag.origin, c.Tag.hold, &at.Pane) {
		return nil
	}
	out := emitter.Placed{At: at, Element: c.Value}
	if c.Err == nil {
		fn.put++
		fn.holds.Emitting.Nth = fn.put
		if m, ok := c.Value.(connector.Message); ok {
			fn.holds.Emitting.Data = m.Data
		}
		fn.values(&out)
		return out.Err
	}
	m := c.Tag.asFailed()
	if !fn.hasFailures {
		which := fmt.Sprintf("message %q", m.ID)
		if m.ID == "" {
			which = fmt.Sprintf("a %T", c.Tag.value)
		}
		return worker.Fail(errs.Permanent(fmt.Errorf("%s failed on %s (%.300q): to go on past such messages, give the second output of process.Map to sink.WriteDeadLetters",
			fn.Config.Name, which, c.Err.Error())))
	}
	if fn.namer != nil {
		fn.namer.Stamp(at.Windows[0], at.Pane, &m)
	}
	out.Element = connector.Failure{Message: m, Reason: connector.Unprocessable, Detail: fmt.Sprintf("%s: %v", fn.Config.Name, c.Err)}
	fn.failures(&out)
	return out.Err
}
