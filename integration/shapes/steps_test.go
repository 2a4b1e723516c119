package shapes

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/filter"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
)

func init() {
	for _, fn := range []any{idOf, callForID, shift, isOdd, byID} {
		beam.RegisterFunction(fn)
	}
	beam.RegisterType(reflect.TypeFor[stateFn]())
	beam.RegisterType(reflect.TypeFor[timerFn]())
	beam.RegisterType(reflect.TypeFor[clockTimerFn]())
	beam.RegisterType(reflect.TypeFor[taggedTimerFn]())
}

// applySteps turns messages into IDs. A map can only be the first step.
func applySteps(s beam.Scope, names []string, messages beam.PCollection) (ids beam.PCollection) {
	if len(names) > 0 && names[0] == "map" {
		ids, _ = process.Map(s, callForID, messages)
		names = names[1:]
	} else {
		ids = beam.ParDo(s, idOf, messages)
	}
	for _, name := range names {
		ids = apply(s, name, ids)
	}
	return ids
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
	case "state":
		return beam.ParDo(s, &stateFn{kept}, beam.ParDo(s, byKey, ids))
	case "clock timer":
		return beam.ParDo(s, &clockTimerFn{kept, timers.InProcessingTime("wait")}, beam.ParDo(s, byID, ids))
	case "tagged timers":
		return beam.ParDo(s, &taggedTimerFn{state.MakeBagState[string]("kept"), timers.InEventTime("second")}, beam.ParDo(s, byKey, ids))
	default:
		return beam.ParDo(s, &timerFn{name == "held timer", kept, timers.InEventTime("wait")}, beam.ParDo(s, byID, ids))
	}
}

func idOf(m connector.Message) string                                  { return string(m.Data) + " " }
func callForID(_ context.Context, m connector.Message) (string, error) { return idOf(m), nil }
func shift(at beam.EventTime, id string) (beam.EventTime, string)      { return at.Add(step), id }
func isOdd(id string) bool                                             { return numbers(id)[0]%2 == 1 }
func byID(id string) (string, string)                                  { return id, id }

// stateFn notes each key's latest event, and passes it on.
type stateFn struct{ Kept state.Value[string] }

func (fn *stateFn) ProcessElement(sp state.Provider, _, id string, emit func(string)) error {
	emit(id)
	return fn.Kept.Write(sp, id)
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

// taggedTimerFn keeps a key's events until the ends of their seconds, with a timer for each second.
type taggedTimerFn struct {
	Kept   state.Bag[string]
	Second timers.EventTime
}

func (fn *taggedTimerFn) ProcessElement(at beam.EventTime, sp state.Provider, tp timers.Provider, _, id string, _ func(string)) error {
	last := at.ToTime().Truncate(time.Second).Add(time.Second - time.Millisecond)
	tag := last.UTC().Format(time.RFC3339)
	fn.Second.Set(tp, last, timers.WithTag(tag))
	return fn.Kept.Add(sp, tag+id)
}

func (fn *taggedTimerFn) OnTimer(sp state.Provider, _ timers.Provider, _ string, timer timers.Context, emit func(string)) error {
	kept, _, err := fn.Kept.Read(sp)
	err = errors.Join(err, fn.Kept.Clear(sp))
	for _, entry := range kept {
		if id, isDue := strings.CutPrefix(entry, timer.Tag); isDue {
			emit(id)
		} else {
			err = errors.Join(err, fn.Kept.Add(sp, entry))
		}
	}
	return err
}

func release(sp state.Provider, kept state.Value[string], emit func(string)) error {
	id, found, err := kept.Read(sp)
	if found {
		emit(id)
	}
	return errors.Join(err, kept.Clear(sp))
}
