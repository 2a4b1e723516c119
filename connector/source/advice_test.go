package source_test

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/io/filesystem/local"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/io/textio"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/periodic"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	for _, fn := range []reflect.Type{reflect.TypeFor[laterFn](), reflect.TypeFor[stampingFn](), reflect.TypeFor[batchFn]()} {
		beam.RegisterType(fn)
	}
	register.Function1x1(textOf)
	register.Function2x1(withTicks)
	register.Function2x2(withLookup)
	register.Function2x1(withMessages)
	register.Function4x0(recordJoin)
	register.Function3x0(ungroup)
}

// laterFn keeps messages until a timer fires, and writes them itself.
type laterFn struct {
	Kept  state.Bag[connector.Message]
	Flush timers.EventTime
}

func newLaterFn() *laterFn {
	return &laterFn{state.MakeBagState[connector.Message]("kept"), timers.InEventTime("flush")}
}

func (fn *laterFn) ProcessElement(at beam.EventTime, sp state.Provider, tp timers.Provider, _ string, m connector.Message) error {
	fn.Flush.Set(tp, at.ToTime().Add(time.Second))
	return fn.Kept.Add(sp, m)
}

func (fn *laterFn) OnTimer(ctx context.Context, sp state.Provider, _ timers.Provider, _ string, _ timers.Context) error {
	kept, _, err := fn.Kept.Read(sp)
	for _, m := range kept {
		recordOnly(ctx, m)
	}
	return errors.Join(err, fn.Kept.Clear(sp))
}

// stampingFn has state, and gives its output a timestamp.
type stampingFn struct{ Seen state.Value[bool] }

func (*stampingFn) ProcessElement(at beam.EventTime, _ state.Provider, _ string, m connector.Message, emit func(beam.EventTime, connector.Message)) {
	emit(at, m)
}

// plainStateFn is stampingFn without the timestamp.
type plainStateFn struct{ Seen state.Value[bool] }

func (*plainStateFn) ProcessElement(_ state.Provider, _ string, m connector.Message, emit func(connector.Message)) {
	emit(m)
}

func init() { beam.RegisterType(reflect.TypeFor[plainStateFn]()) }

type batchFn struct{ batch []connector.Message }

func (fn *batchFn) ProcessElement(m connector.Message, _ func(connector.Message)) {
	fn.batch = append(fn.batch, m)
}

func (fn *batchFn) FinishBundle(emit func(connector.Message)) {
	for _, m := range fn.batch {
		emit(m)
	}
	fn.batch = nil
}

func textOf(m connector.Message) string                                                   { return string(m.Data) }
func withTicks(m connector.Message, _ func(*[]byte) bool) connector.Message               { return m }
func withMessages(m connector.Message, _ func(*connector.Message) bool) connector.Message { return m }

var table = process.NewLookup(func(context.Context, string) (int, error) { return 1, nil }, "", time.Second)

func withLookup(ctx context.Context, m connector.Message) (connector.Message, error) {
	_, err := table.Get(ctx)
	return m, err
}

func ungroup(_ string, next func(*connector.Message) bool, emit func(connector.Message)) {
	for m := (connector.Message{}); next(&m); {
		emit(m)
	}
}

func recordJoin(ctx context.Context, _ string, left, _ func(*connector.Message) bool) {
	ungroup("", left, func(m connector.Message) { recordOnly(ctx, m) })
}

func (j *job) keyed(col beam.PCollection) beam.PCollection {
	return beam.ParDo(j.scope, keyByNothing, col)
}

func (j *job) regrouped(col beam.PCollection) beam.PCollection {
	return beam.ParDo(j.scope, ungroup, beam.GroupByKey(j.scope, j.keyed(beam.WindowInto(j.scope, seconds, col))))
}

// Each case builds a pipeline that is refused, or the one that its advice leads
// to. Advice that leads to Flink is followed in integration/flink.
func TestTheAdviceOfEveryRefusalWorks(t *testing.T) {
	ends, keep := source.StopAfter(3), []pipelines.Option{pipelines.KeepElementsFor(time.Second)}
	for name, c := range map[string]struct {
		advice string
		build  func(j *job, advised bool) []pipelines.Option
	}{
		"state": {"pipelines.KeepElementsFor", func(j *job, advised bool) []pipelines.Option {
			beam.ParDo0(j.scope, newLaterFn(), j.keyed(j.read(ends)))
			return when(advised, keep, nil)
		}},
		"sessions": {"build sessions from state and timers", func(j *job, advised bool) []pipelines.Option {
			if advised {
				beam.ParDo0(j.scope, newLaterFn(), j.keyed(j.read(ends)))
			} else {
				j.countInto(window.NewSessions(time.Second), j.read(ends))
			}
			return keep
		}},
		"timestamps-allowed": {"pipelines.KeepElementsFor", func(j *job, advised bool) []pipelines.Option {
			j.countInto(seconds, beam.ParDo(j.scope, &shiftFn{time.Second}, j.read(ends)))
			return when(advised, keep, nil)
		}},
		"timestamps-from-the-read": {"source.TimestampFunc", func(j *job, advised bool) []pipelines.Option {
			if advised {
				j.countInto(seconds, j.read(ends, source.TimestampFunc(timeInPayload)))
			} else {
				j.countInto(seconds, beam.ParDo(j.scope, &shiftFn{}, j.read(ends)))
			}
			return nil
		}},
		"timestamps-and-state": {"emit without a timestamp", func(j *job, advised bool) []pipelines.Option {
			seen := state.MakeValueState[bool]("seen")
			j.countInto(seconds, beam.ParDo(j.scope, when[any](advised, &plainStateFn{seen}, &stampingFn{seen}), j.keyed(j.read(ends))))
			return keep
		}},
		"global-window-that-ends": {"source.StopWhenIdle", func(j *job, advised bool) []pipelines.Option {
			j.recordWindows(j.read(when(advised, []source.Option{source.StopWhenIdle(time.Second)}, nil)...))
			return nil
		}},
		"global-window-divided": {"fixed windows", func(j *job, advised bool) []pipelines.Option {
			j.countInto(when(advised, seconds, window.NewGlobalWindows()), j.read())
			return nil
		}},
		"long-windows": {"raise source.MaxLease above 2h0m2s", func(j *job, advised bool) []pipelines.Option {
			j.countInto(window.NewFixedWindows(2*time.Hour), j.read(ends, source.MaxLease(when(advised, 2*time.Hour+3*time.Second, time.Hour))))
			return nil
		}},
		"finish-bundle": {"move it after the grouping", func(j *job, advised bool) []pipelines.Option {
			if advised {
				j.record(beam.ParDo(j.scope, &batchFn{}, j.regrouped(j.read(ends))))
			} else {
				j.record(j.regrouped(beam.ParDo(j.scope, &batchFn{}, j.read(ends))))
			}
			return nil
		}},
		"messages-as-a-side-input": {"beam.CoGroupByKey", func(j *job, advised bool) []pipelines.Option {
			messages := beam.WindowInto(j.scope, seconds, j.read(ends))
			if advised {
				beam.ParDo0(j.scope, recordJoin, beam.CoGroupByKey(j.scope, j.keyed(messages), j.keyed(messages)))
			} else {
				j.record(beam.ParDo(j.scope, withMessages, messages, beam.SideInput{Input: messages}))
			}
			return nil
		}},
		"a-topic-handed-back": {"read a named subscription", func(j *job, advised bool) []pipelines.Option {
			j.countInto(seconds, source.Read(j.scope, when(advised, j.Subscription(j.sub), j.Topic("orders")), ends, source.Connect(j.Connection())))
			return []pipelines.Option{pipelines.AtStop(pipelines.HandBackWindows)}
		}},
		"one-file": {"connector/archive", func(j *job, advised bool) []pipelines.Option {
			lines := beam.ParDo(j.scope, textOf, beam.WindowInto(j.scope, seconds, beam.ParDo(j.scope, recordAndPass, j.read(ends))))
			if advised {
				archive.Write(j.scope, j.t.TempDir(), lines)
			} else {
				textio.Write(j.scope, filepath.Join(j.t.TempDir(), "lines"), lines)
			}
			return nil
		}},
		"endless-side-input": {"process.Lookup", func(j *job, advised bool) []pipelines.Option {
			if advised {
				j.record(beam.ParDo(j.scope, withLookup, j.read(ends)))
			} else {
				ticks := periodic.Impulse(j.scope, time.Now(), time.Now().Add(time.Hour), time.Second, false)
				j.record(beam.ParDo(j.scope, withTicks, beam.Reshuffle(j.scope, j.read(ends)), beam.SideInput{Input: ticks}))
			}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Publish("orders", numbered(3)...)
			err := j.run(c.build(j, false)...)
			if wantError(t, err, c.advice); !errors.Is(err, pipelines.ErrRefused) || j.Stats(j.sub).Delivered != 0 {
				t.Fatalf("got %v, %+v", err, j.Stats(j.sub))
			}
			j.pipeline, j.scope = beam.NewPipelineWithRoot()
			stop := j.start(append(c.build(j, true), pipelines.Restarts(0))...)
			j.AwaitAcked(j.sub)
			stop()
			if written := j.inWindows() + len(j.sightings()); written != 3 {
				t.Errorf("%d of 3 were written", written)
			}
		})
	}
}

func when[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}
