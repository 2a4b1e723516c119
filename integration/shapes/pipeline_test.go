package shapes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/filter"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// An element is the IDs of some events, each followed by a space.

func init() {
	for _, fn := range []any{idOf, shift, isOdd, byID, byKey, concat, concatBoth, join, toRow, printRow} {
		beam.RegisterFunction(fn)
	}
	beam.RegisterType(reflect.TypeFor[timerFn]())
	beam.RegisterType(reflect.TypeFor[clockTimerFn]())
}

// process is what the process that runs a pipeline is told.
type process struct {
	Seed, Run int
	Broker    string
}

// current is set in that process.
var current process

// row is one output of a pipeline.
type row struct {
	Run int
	End int64
	IDs string
}

func subscriptionOf(source int) string { return fmt.Sprint("events-", source) }

func runPipeline(description string) error {
	if err := json.Unmarshal([]byte(description), &current); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	fmt.Fprintln(os.Stderr, "ready for a signal")
	return pipelines.Run(ctx, newShape(current.Seed).build(), pipelines.KeepElementsFor(step), pipelines.Restarts(0))
}

func (sh shape) build() *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	conn, project := connector.Connection{Emulator: current.Broker}, "projects/"+pubsubtest.Project
	var inputs []beam.PCollection
	for i := range sh.Sources {
		ids := beam.ParDo(s, idOf, source.Read(s, project+"/subscriptions/"+subscriptionOf(i),
			source.Connect(conn), source.TimestampAttribute("at"), source.WatermarkDelay(watermarkDelay)))
		for _, name := range sh.Steps {
			ids = apply(s, name, ids)
		}
		inputs = append(inputs, ids)
	}
	ids := sh.group(s, inputs)
	if sh.Second.Size > 0 {
		ids = beam.ParDo(s, concat, beam.GroupByKey(s, beam.ParDo(s, byKey, beam.WindowInto(s, sh.Second.fn(), ids))))
	}
	if sh.Write == "sink" {
		sink.Write(s, project+"/topics/rows", beam.ParDo(s, toRow, ids), sink.Connect(conn))
	} else {
		// Behind a shuffle, nothing but the write itself is in its stage.
		beam.ParDo0(s, printRow, beam.Reshuffle(s, ids))
	}
	return p
}

func apply(s beam.Scope, name string, ids beam.PCollection) beam.PCollection {
	kept := state.MakeValueState[string]("kept")
	switch name {
	case "reshuffle":
		return beam.Reshuffle(s, ids)
	case "flatten":
		return beam.Flatten(s, filter.Include(s, ids, isOdd), filter.Exclude(s, ids, isOdd))
	case "shift":
		return beam.ParDo(s, shift, ids)
	case "clock timer":
		return beam.ParDo(s, &clockTimerFn{kept, timers.InProcessingTime("wait")}, beam.ParDo(s, byID, ids))
	default:
		return beam.ParDo(s, &timerFn{name == "held timer", kept, timers.InEventTime("wait")}, beam.ParDo(s, byID, ids))
	}
}

func (sh shape) group(s beam.Scope, inputs []beam.PCollection) beam.PCollection {
	if sh.First.Size == 0 {
		return beam.Flatten(s, inputs...)
	}
	if sh.Grouping == "join" && len(inputs) == 1 {
		inputs = []beam.PCollection{filter.Include(s, inputs[0], isOdd), filter.Exclude(s, inputs[0], isOdd)}
	}
	keyed := func(ids beam.PCollection) beam.PCollection {
		return beam.ParDo(s, byKey, beam.WindowInto(s, sh.First.fn(), ids, sh.windowOptions()...))
	}
	switch sh.Grouping {
	case "join":
		return beam.ParDo(s, concatBoth, beam.CoGroupByKey(s, keyed(inputs[0]), keyed(inputs[1])))
	case "combine":
		return beam.DropKey(s, beam.CombinePerKey(s, join, keyed(beam.Flatten(s, inputs...))))
	default:
		return beam.ParDo(s, concat, beam.GroupByKey(s, keyed(beam.Flatten(s, inputs...))))
	}
}

func (w windows) fn() *window.Fn {
	if w.slide() {
		return window.NewSlidingWindows(w.Period, w.Size)
	}
	return window.NewFixedWindows(w.Size)
}

func (sh shape) windowOptions() []beam.WindowIntoOption {
	options := []beam.WindowIntoOption{beam.AllowedLateness(sh.Lateness)}
	atEnd := trigger.AfterEndOfWindow().LateFiring(trigger.AfterCount(1))
	switch sh.Trigger {
	case "early by count":
		return append(options, beam.Trigger(atEnd.EarlyFiring(trigger.AfterCount(5))))
	case "early by clock":
		return append(options, beam.Trigger(atEnd.EarlyFiring(trigger.AfterProcessingTime().PlusDelay(time.Second))))
	case "late by count":
		return append(options, beam.Trigger(atEnd))
	case "accumulating":
		return append(options, beam.PanesAccumulate())
	default:
		return options
	}
}

func numbers(ids string) (all []int) {
	for _, field := range strings.Fields(ids) {
		id, _ := strconv.Atoi(field) // A bad one becomes event 0, and so fails the comparison.
		all = append(all, id)
	}
	return all
}

func keyOf(id int) int { return id % 3 }

func idOf(m connector.Message) string                             { return string(m.Data) + " " }
func shift(at beam.EventTime, id string) (beam.EventTime, string) { return at.Add(step), id }
func isOdd(id string) bool                                        { return numbers(id)[0]%2 == 1 }
func byID(id string) (string, string)                             { return id, id }
func byKey(ids string) (int, string)                              { return keyOf(numbers(ids)[0]), ids }
func join(a, b string) string                                     { return a + b }

func concat(_ int, next func(*string) bool) (all string) {
	for ids := ""; next(&ids); {
		all += ids
	}
	return all
}

func concatBoth(key int, left, right func(*string) bool) string {
	return concat(key, left) + concat(key, right)
}

func toRow(w beam.Window, ids string) ([]byte, error) {
	<-time.After(newShape(current.Seed).SlowWrite)
	r := row{Run: current.Run, IDs: ids}
	if bounds, ok := w.(window.IntervalWindow); ok {
		r.End = bounds.End.Milliseconds()
	}
	return json.Marshal(r)
}

func printRow(w beam.Window, ids string) error {
	line, err := toRow(w, ids)
	_, writeErr := os.Stdout.Write(slices.Concat(line, []byte("\n")))
	return errors.Join(err, writeErr)
}

// timerFn keeps an event for a step. If Held, the event keeps its time.
type timerFn struct {
	Held bool
	Kept state.Value[string]
	Wait timers.EventTime
}

func (fn *timerFn) ProcessElement(at beam.EventTime, sp state.Provider, tp timers.Provider, _, id string, _ func(string)) error {
	output := at.ToTime().Add(step)
	if fn.Held {
		output = at.ToTime()
	}
	fn.Wait.Set(tp, at.ToTime().Add(step), timers.WithOutputTimestamp(output))
	return fn.Kept.Write(sp, id)
}

func (fn *timerFn) OnTimer(sp state.Provider, _ timers.Provider, _ string, _ timers.Context, emit func(string)) error {
	return release(sp, fn.Kept, emit)
}

// clockTimerFn keeps an event for five steps by the clock, which is longer than Run is told: only its hold makes that safe.
type clockTimerFn struct {
	Kept state.Value[string]
	Wait timers.ProcessingTime
}

func (fn *clockTimerFn) ProcessElement(at beam.EventTime, sp state.Provider, tp timers.Provider, _, id string, _ func(string)) error {
	fn.Wait.Set(tp, time.Now().Add(5*step), timers.WithOutputTimestamp(at.ToTime()))
	return fn.Kept.Write(sp, id)
}

func (fn *clockTimerFn) OnTimer(sp state.Provider, _ timers.Provider, _ string, _ timers.Context, emit func(string)) error {
	return release(sp, fn.Kept, emit)
}

func release(sp state.Provider, kept state.Value[string], emit func(string)) error {
	id, found, err := kept.Read(sp)
	if found {
		emit(id)
	}
	return errors.Join(err, kept.Clear(sp))
}
