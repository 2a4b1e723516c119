package source_test

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/periodic"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function1x2(timeInPayload)
	register.Function2x0(recordOnly)
	beam.RegisterType(reflect.TypeFor[shiftFn]())
}

var (
	seconds = window.NewFixedWindows(time.Second)
	minutes = window.NewFixedWindows(time.Minute)
	// byAttribute follows the attribute of stamped messages closely.
	byAttribute = []source.Option{source.TimestampAttribute("ts"), source.WatermarkDelay(time.Second)}
)

func timeInPayload(m connector.Message) (time.Time, error) {
	if string(m.Data) == "panic" {
		panic("no time")
	}
	return time.Parse(time.RFC3339, string(m.Data))
}

// recordOnly stands for a write that has no output.
func recordOnly(ctx context.Context, m connector.Message) {
	if _, err := record(ctx, 0, m); err != nil {
		panic(err)
	}
}

type shiftFn struct{ By time.Duration }

func (fn *shiftFn) ProcessElement(at beam.EventTime, m connector.Message) (beam.EventTime, connector.Message) {
	return at.Add(fn.By), m
}

func (j *job) countInto(windows *window.Fn, messages beam.PCollection, options ...beam.WindowIntoOption) {
	j.recordWindows(beam.WindowInto(j.scope, windows, messages, options...))
}

func (j *job) awaitWatermark() {
	j.Eventually("the watermark follows the clock", func() bool { lag := j.metrics.WatermarkLag.Value(); return lag > 0 && lag < time.Minute })
}

func (j *job) awaitEmitted(n int) {
	j.Eventually("all are emitted", func() bool {
		return metrics.Value(j.metrics.HeldMessages) == float64(n) && metrics.Value(j.metrics.HeldBytes) == 0
	})
}

// countAt returns the count of the fixed window that holds t.
func (j *job) countAt(t time.Time, size time.Duration) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.windows[mtime.FromTime(t.Truncate(size).Add(size))-1]
}

// growth returns by how much a counter of the process has grown since the call.
func growth(read func() float64) func() float64 {
	before := read()
	return func() float64 { return read() - before }
}

func (j *job) moved() func() float64 {
	return growth(func() float64 { return metrics.Value(j.metrics.Moved) })
}

func TestAWriteWithNoOutputIsAwaited(t *testing.T) {
	for name, between := range map[string]func(*job, beam.PCollection) beam.PCollection{
		"reshuffle": func(j *job, m beam.PCollection) beam.PCollection { return beam.Reshuffle(j.scope, m) },
		"flatten": func(j *job, m beam.PCollection) beam.PCollection {
			return beam.Flatten(j.scope, m, beam.CreateList(j.scope, []connector.Message{}))
		},
	} {
		t.Run("behind-a-"+name, func(t *testing.T) {
			j := newJob(t, pubsubtest.Ordered())
			var proceed atomic.Bool
			j.hook = func(context.Context, string) error { j.Eventually("the write may end", proceed.Load); return nil }
			j.Publish("orders", connector.Message{Data: []byte("x"), OrderingKey: "k"})
			beam.ParDo0(j.scope, recordOnly, between(j, j.read()))
			j.start()
			j.Eventually("the lease is kept or ended", func() bool { s := j.Stats(j.sub); return s.Extended > 1 || s.Acked > 0 })
			if proceed.Store(true); j.Stats(j.sub).Acked != 0 {
				t.Error("it was acked before the write")
			}
			j.AwaitAcked(j.sub)
			j.Publish("orders", connector.Message{Data: []byte("y"), OrderingKey: "k"})
			j.AwaitAcked(j.sub)
			j.wantAllAckedOnce(2)
		})
	}
}

func TestWhatAStopDoesWithAnOpenWindow(t *testing.T) {
	for name, c := range map[string]struct {
		options []pipelines.Option
		fired   int
	}{
		"plain":          {nil, 0},
		"plain-and-fire": {[]pipelines.Option{pipelines.AtStop(pipelines.FireWindows)}, 20},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Publish("orders", numbered(20)...)
			j.countIn(window.NewFixedWindows(10*time.Minute), source.WatermarkDelay(10*time.Minute))
			stop := j.start(c.options...)
			j.awaitEmitted(20)
			stop()
			if stats := j.Stats(j.sub); j.inWindows() != c.fired || stats.Acked != c.fired || stats.Outstanding != 0 {
				t.Errorf("%d were fired, want %d: %+v", j.inWindows(), c.fired, stats)
			}
		})
	}
}

func TestAFailureFiresNoOpenWindow(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(20)...)
	j.hook = failOnce("bad")
	j.countInto(minutes, beam.ParDo(j.scope, recordAndPass, j.read(source.WatermarkDelay(10*time.Minute))))
	failed := make(chan error, 1)
	go func() { failed <- j.run() }()
	j.awaitEmitted(20)
	j.Publish("orders", pubsubtest.Text("bad")...)
	wantError(t, <-failed, "a passing fault")
	if j.inWindows() != 0 || j.Stats(j.sub).Acked != 0 {
		t.Errorf("%d were fired: %+v", j.inWindows(), j.Stats(j.sub))
	}
}

func recordAndPass(ctx context.Context, m connector.Message) (connector.Message, error) {
	_, err := record(ctx, 0, m)
	return m, err
}

func init() { register.Function2x2(recordAndPass) }

func TestALateRowIsAckedWithoutWaitingForTheOpenWindow(t *testing.T) {
	j := newJob(t)
	j.countInto(minutes, j.read(byAttribute...), beam.AllowedLateness(10*time.Minute))
	stop := j.start()
	j.awaitWatermark()
	late := time.Now().Add(-5 * time.Minute)
	j.Publish("orders", stamped(time.Now().Add(5*time.Minute)), stamped(late))
	j.Eventually("the late row is written", func() bool { return j.countAt(late, time.Minute) == 1 })
	stop()
	if stats := j.Stats(j.sub); stats.Acked != 1 || stats.Backlog != 1 {
		t.Errorf("the next run would repeat the row, or lose the open window: %+v", stats)
	}
}

func TestWhatBeamDropsUnderKeepLateTimestampsIsCounted(t *testing.T) {
	j := newJob(t)
	dropped := growth(func() float64 { return metrics.Value(j.metrics.DroppedLate) })
	j.countInto(seconds, j.read(append(slices.Clone(byAttribute), source.KeepLateTimestamps())...))
	j.start()
	j.awaitWatermark()
	j.Publish("orders", stamped(time.Now().Add(-time.Hour)))
	j.AwaitAcked(j.sub)
	if j.inWindows() != 0 || dropped() != 1 {
		t.Errorf("%d were counted and %v reported as dropped", j.inWindows(), dropped())
	}
}

func TestNoLeaseEndsWhileAWindowWaitsForASlowWatermark(t *testing.T) {
	j := newJob(t)
	// Alone in a backlog, these would hold the watermark a minute behind for as long as they come.
	old := time.Now().Add(-time.Hour)
	j.countInto(seconds, j.read(append(slices.Clone(byAttribute), source.MaxLease(20*time.Second))...))
	j.start()
	j.Publish("orders", stamped(time.Now().Add(70*time.Second)))
	sent := 1
	j.Eventually("some are acked", func() bool {
		if s := j.Stats(j.sub); s.Delivered >= sent && s.Acked == 0 && sent < 5000 {
			j.PublishAt("orders", old, stamped(old))
			sent++
		}
		return j.Stats(j.sub).Acked > 0
	})
	j.AwaitAcked(j.sub)
	if j.wantAllAckedOnce(sent); j.inWindows() != sent {
		t.Errorf("counted %d of %d", j.inWindows(), sent)
	}
}

func TestEventTimeFromThePayload(t *testing.T) {
	j := newJob(t)
	fallbacks := growth(func() float64 { return metrics.Value(j.metrics.TimestampFallbacks) })
	j.Publish("orders", pubsubtest.Text("2024-05-01T09:00:05Z", "2024-05-01T09:00:59Z", "soon", "panic", "0001-01-01T00:00:00Z")...)
	j.countInto(minutes, j.read(source.TimestampFunc(timeInPayload), source.StopAfter(5)))
	j.mustRun()
	if j.countAt(time.Date(2024, 5, 1, 9, 0, 0, 0, time.UTC), time.Minute) != 2 || j.inWindows() != 5 || fallbacks() != 3 {
		t.Errorf("got %v, and %v fell back to the publish time", j.windows, fallbacks())
	}
}

func TestAnElementThatIsMovedBackCountsInTheWindowThatItIsMovedTo(t *testing.T) {
	for name, shuffled := range map[string]bool{"fused": false, "shuffled": true} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			moved, messages := j.moved(), j.read()
			if shuffled {
				messages = beam.Reshuffle(j.scope, messages)
			}
			j.countInto(seconds, beam.ParDo(j.scope, &shiftFn{-time.Hour}, messages))
			j.start(pipelines.KeepElementsFor(time.Second))
			j.Publish("orders", numbered(1)...)
			j.awaitWatermark()
			j.Publish("orders", numbered(2)...)
			j.AwaitAcked(j.sub)
			if latest := slices.Max(slices.Collect(maps.Keys(j.windows))); j.inWindows() != 3 || moved() != 0 || time.Since(latest.ToTime()) < 59*time.Minute {
				t.Errorf("got %v, and %v were moved", j.windows, moved())
			}
		})
	}
}

func TestAnElementThatIsMovedTooFarForwardFailsTheJob(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1)...)
	j.countInto(seconds, beam.ParDo(j.scope, &shiftFn{time.Minute}, j.read()))
	err := j.run(pipelines.KeepElementsFor(time.Second), pipelines.Restarts(-1))
	if wantError(t, err, "shiftFn", "1m0s forward", "KeepElementsFor"); !errors.Is(err, pipelines.ErrPermanent) || j.Stats(j.sub).Acked != 0 {
		t.Errorf("got %v, %+v", err, j.Stats(j.sub))
	}
}

func TestAStopIsCleanBesideAnEndlessBranch(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(3)...)
	j.record(j.read())
	periodic.Impulse(j.scope, time.Now(), time.Now().Add(time.Hour), 100*time.Millisecond, false)
	stop := j.start()
	j.awaitSeen(3)
	stop()
	j.wantAllAckedOnce(3)
}

// slowTable makes a side input that is complete only after a while, and has a timestamp.
func slowTable(_ []byte, emit func(beam.EventTime, string)) {
	<-time.After(time.Second)
	emit(mtime.Now(), "table")
}

func needsTable(m connector.Message, table func(*string) bool) (connector.Message, error) {
	if row := ""; !table(&row) {
		return m, errors.New("the table is empty")
	}
	return m, nil
}

func init() {
	register.Function2x0(slowTable)
	register.Function2x2(needsTable)
}

func TestAReadWithASideInputKeepsItsOrderTurnAfterTurn(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered())
	table := beam.Reshuffle(j.scope, beam.ParDo(j.scope, slowTable, beam.Impulse(j.scope)))
	j.record(beam.ParDo(j.scope, needsTable, j.read(), beam.SideInput{Input: table}))
	stop := j.start(pipelines.Restarts(0))
	var want []string
	for i := range 10 {
		want = append(want, strconv.Itoa(i))
		j.Publish("orders", connector.Message{Data: []byte(want[i]), OrderingKey: "k"})
		j.awaitSeen(i + 1)
	}
	stop()
	if j.wantAllAckedOnce(10); !slices.Equal(j.texts(), want) {
		t.Errorf("got %q", j.texts())
	}
}

func TestAReadWithASideInputClosesWindows(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(5)...)
	j.countInto(seconds, beam.ParDo(j.scope, needsTable, j.read(), beam.SideInput{Input: beam.Create(j.scope, "table")}))
	j.start(pipelines.Restarts(0))
	j.AwaitAcked(j.sub)
	j.Publish("orders", numbered(5)...)
	j.AwaitAcked(j.sub)
	if j.inWindows() != 10 {
		t.Errorf("counted %d", j.inWindows())
	}
}

func callHook(ctx context.Context, _ []byte) error { return ctx.Value(jobKey{}).(*job).hook(ctx, "") }

func init() { register.Function2x1(callHook) }

func TestAStoppedBoundedPipelineSaysThatItIsUnfinished(t *testing.T) {
	j := newJob(t)
	stopped, stop := context.WithCancel(j.context())
	defer stop()
	j.hook = func(ctx context.Context, _ string) error {
		stop()
		<-ctx.Done()
		return nil
	}
	beam.ParDo0(j.scope, callHook, beam.Impulse(j.scope))
	err := pipelines.Run(stopped, j.pipeline, pipelines.ShutdownTimeout(time.Hour))
	if !errors.Is(err, pipelines.ErrInterrupted) {
		t.Errorf("got %v", err)
	}
}
