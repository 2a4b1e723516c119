package read

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/read/acks"
	"github.com/beampubsub/beampubsub/internal/read/clock"
	"github.com/beampubsub/beampubsub/internal/read/quarantine"
)

const (
	// A turn ends busyTurn after its first message, which bounds how long acks and a
	// stop wait. With no message it ends after EmptyTurn, which bounds how long the
	// watermark and a checkpoint wait. Each turn costs the runner a bundle.
	busyTurn  = 200 * time.Millisecond
	EmptyTurn = time.Second
	// pausedTurn is the length of a turn that takes no messages.
	pausedTurn = busyTurn / 4
	// orderedTurn is how long a turn waits for more on an ordered subscription, whose keys
	// wait for its acks. A publish takes longer, and a bundle for each response would cost more.
	orderedTurn = 10 * time.Millisecond
)

// A Request is what the runner gives a turn.
type Request struct {
	// At is the turn's position, and Next the one that the following turn must have.
	At, Next int64
	// Truncated says that the runner is draining the read by its restriction.
	Truncated bool
	// Fresh says that this is the first turn of a job.
	Fresh     bool
	Watermark mtime.Time
	Emit      func(beam.EventTime, typex.PaneInfo, connector.Message)
	// Probe sends an element down the pipeline with a due time.
	Probe func(beam.EventTime)
}

// A turn is one call of the DoFn: the reader emits for a while, and then lets the
// runner commit the output.
type turn struct {
	*Reader
	Request
	ctx     context.Context
	bundle  *worker.Bundle
	tickets *acks.Turn
	clocks  []*clock.Feed
	// letters are the dead letters of this turn.
	letters deadletters.Group

	timer *time.Timer
	// over is set by the timer, and looked at between messages, so that a slow
	// DoFn cannot stretch a turn to a whole batch.
	over atomic.Bool

	taken acks.Load
	// batches counts the batches that the turn has got from subscribers.
	batches int
	// passed counts the messages whose emit has returned. finished counts those that
	// have been through every step, calls included.
	passed, finished int
	// callsLeft says that some call is unfinished, and not given up by a stop.
	callsLeft bool
}

// Turn runs one turn. It returns the watermark for the runner, and whether the reader is to have another.
func (r *Reader) Turn(ctx context.Context, request Request) (watermark mtime.Time, more bool, err error) {
	r.turns.Lock()
	defer r.turns.Unlock()
	if r.expected == 0 {
		r.resumed = !request.Fresh
	}
	r.moveTo(request.At, request.Next)
	t := &turn{Reader: r, Request: request, ctx: ctx, bundle: worker.BundleOf(ctx)}
	t.tickets = acks.BeginTurn(t.bundle, r.name)
	t.tickets.Steps, t.tickets.Readmit = r.Plan.Steps, t.readmit
	t.bundle.MarkAsSource()
	t.bundle.OnEnd(func(succeeded bool) { r.quarantine.EndTurn(succeeded, t.finished, t.callsLeft) })
	r.quarantine.BeginTurn()
	r.quarantine.Catch(t.bundle)
	more, err = t.runGuarded()
	emittedAll := r.stopped.Load() && !t.callsLeft
	t.bundle.OnOutcome(func(bool) { r.emittedAll.Store(emittedAll) })
	return r.clock.Watermark, more, err
}

// runGuarded runs the turn. If a step fails on a message, its error says which.
func (t *turn) runGuarded() (more bool, err error) {
	accuse := func(step, cause string) error {
		m := t.tickets.Emitting.Message
		return worker.Fail(t.quarantine.Accuse(t.bundle, m.Subscription, m.ID, t.passed, step, cause))
	}
	defer func() {
		if panicked := recover(); panicked != nil {
			step, cause, trace := quarantine.FailureOf(panicked, &t.tickets.Emitting)
			more, err = false, fmt.Errorf("%w\n%s", accuse(step, cause), trace)
		}
	}()
	more, err = t.runOnKeptWorker()
	if err != nil && t.tickets.Emitting.Message != nil && worker.FailureIn(err.Error()) == nil {
		if step, cause, found := worker.StepErrorIn(err.Error()); found {
			return false, accuse(step, cause)
		}
	}
	return more, worker.Fail(err)
}

func (t *turn) run() (more bool, err error) {
	t.timer = time.AfterFunc(EmptyTurn, func() {
		t.over.Store(true)
		t.wakeUp()
	})
	defer t.timer.Stop()
	t.letters = deadletters.Group{Key: t.Key, Settings: t.deadLetters()}
	defer t.letters.End()
	for _, f := range t.feeds {
		t.clocks = append(t.clocks, f.clock)
	}
	if lingers := t.clock.BeginTurn(t.Watermark, t.clocks); lingers {
		t.stop()
		return !t.draining(), t.pause()
	}
	callsBefore, _ := t.openCalls()
	if err := t.read(callsBefore > 0); err != nil {
		return false, err
	}
	if t.draining() {
		t.quarantine.DropRetries()
	} else if err := t.quarantine.Retry(t.ctx, &t.letters); err != nil {
		return false, stepsOwn(err)
	}
	if _, err := t.letters.Wait(t.ctx); err != nil {
		return false, err
	}
	end, err := t.emitFinishedCalls()
	if err != nil {
		return false, err
	}
	t.passSlowCalls()
	calls, oldestCall := t.openCalls()
	// A stop leaves calls to be handed back, and their windows open.
	t.finished, t.callsLeft = t.taken.Messages+callsBefore-calls, calls > 0 && end != acks.Stopping

	if err := t.clock.Estimate(t.tickets, t.clocks, t.taken.Messages > 0); err != nil {
		return false, err
	}
	for _, f := range t.feeds {
		if !t.clock.Waiting() && f.ledger.RefusePutOff() {
			f.putOffUntil = time.Now().Add(f.Policy().Backoff)
		}
	}
	more = t.goesOn()
	longestHold := t.MaxLease
	if t.Plan.Exact { // A message that came again later would be taken for new.
		longestHold = min(longestHold, t.DuplicateHorizon)
	}
	t.tickets.End(longestHold, t.stopped.Load())
	for _, due := range t.clock.EndTurn(t.clocks, oldestCall, t.stopped.Load(), more) {
		t.Probe(due)
	}
	if !more && t.Plan.Lingers && !t.draining() {
		t.clock.Linger()
		more = true
	}
	return more, nil
}

// goesOn stops the reader if it is time to, and reports whether it needs another turn.
func (t *turn) goesOn() bool {
	draining := t.draining()
	if draining && !t.callsLeft || t.exhausted(worker.Ending(t.ctx)) {
		t.stop()
	}
	switch {
	case t.callsLeft || !t.stopped.Load():
		return true
	case draining && t.clock.HandsBack(t.clocks):
		// A read that ends closes every window. To hand them back instead, keep
		// reading nothing until the job is halted.
		t.bundle.Job().HandBack()
		return true
	default:
		// A runner that commits by checkpoint does so only while turns go on, or by a drain.
		return !t.bundle.BeganAfterDrain() && (t.tickets.NeedsCheckpoint() ||
			slices.ContainsFunc(t.feeds, func(f *feed) bool { return f.ledger.Held(acks.Checkpoint) > 0 }))
	}
}

// drain is closed once the reader must stop for a drain.
func (t *turn) drain() <-chan struct{} {
	wait := t.tooEarlyBy()
	if wait == 0 {
		return t.bundle.Draining()
	}
	if t.bundle.BeganAfterDrain() {
		t.saidTooEarly.Do(func() {
			logs.Info("the drain waits for what the job's last attempt held to come again, or the next job would count that twice",
				"subscription", t.feeds[0].Name(), "for", wait.Round(time.Second))
		})
	}
	return nil
}

func (t *turn) draining() bool {
	select {
	case <-t.drain():
		return true
	default:
		return false
	}
}

func (t *turn) pause() error {
	for t.timer.Reset(pausedTurn); !t.over.Load(); {
		select {
		case <-t.wake:
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	return nil
}
