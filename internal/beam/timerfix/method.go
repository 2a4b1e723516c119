package timerfix

import (
	"context"
	"reflect"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/steps"
)

// A method stands between Beam and a DoFn's ProcessElement or OnTimer. It gives
// the DoFn a [provider], and passes on only the timers that should fire.
type method struct {
	reflectx.Func
	families *families
	// signature is [leading], and then the DoFn's other parameters.
	signature reflect.Type
	// wanted has the position in signature of each of the DoFn's own parameters.
	wanted []int
	// These are positions in signature too. timerAt is -1 in ProcessElement.
	providerAt, timerAt, keyAt int
}

// leading are the parameters that Beam wants first, in its order. A method asks for all of them.
var leading = []reflect.Type{reflectx.Context, typex.PaneInfoType, typex.WindowType, typex.EventTimeType}

const contextAt, paneAt, windowAt, timeAt = 0, 1, 2, 3

// wrapMethods wraps a DoFn's ProcessElement and OnTimer in a [method]. It wraps
// nothing of a DoFn without timers, which Beam may pass here since it tells
// types apart only by their short names.
func wrapMethods(doFn any) map[string]reflectx.Func {
	methods, families := map[string]reflectx.Func{}, familiesOf(doFn)
	for _, name := range []string{"ProcessElement", "OnTimer"} {
		own := reflect.ValueOf(doFn).MethodByName(name)
		if own.IsValid() && slices.Contains(slices.Collect(own.Type().Ins()), timers.ProviderType) {
			methods[name] = newMethod(reflectx.MakeFunc(own.Interface()), families)
		}
	}
	return methods
}

func newMethod(own reflectx.Func, families *families) *method {
	m, params := &method{Func: own, families: families}, slices.Clone(leading)
	for param := range own.Type().Ins() {
		at := slices.Index(leading, param)
		if at < 0 {
			at, params = len(params), append(params, param)
		}
		m.wanted = append(m.wanted, at)
	}
	m.signature = reflect.FuncOf(params, slices.Collect(own.Type().Outs()), false)
	m.providerAt, m.timerAt = slices.Index(params, timers.ProviderType), slices.Index(params, reflect.TypeFor[timers.Context]())
	m.keyAt = m.providerAt + 1 // Beam wants the providers just before the key.
	return m
}

// Type implements [reflectx.Func].
func (m *method) Type() reflect.Type { return m.signature }

// Call implements [reflectx.Func].
func (m *method) Call(args []any) []any {
	ctx, w, at := args[contextAt].(context.Context), args[windowAt].(typex.Window), args[timeAt].(mtime.Time)
	p := &provider{beams: args[m.providerAt].(timers.Provider), families: m.families, ctx: ctx, window: w, calls: rows.CallsOf(ctx), late: rows.LateTimersOf(ctx)}
	var timer timers.Context
	var wanted bool
	if m.timerAt >= 0 {
		steps.TimerFires(ctx)
		if timer, wanted = m.families.fired(args[m.timerAt].(timers.Context), at); wanted {
			timer, at = p.resolveStandIn(timer), p.late.BeginTimer(at)
			p.calls.BeginTimer(args[m.keyAt], w, at, timer)
		}
	} else {
		pane := args[paneAt].(typex.PaneInfo)
		p.late.BeginElement(pane)
		wanted = p.calls.BeginElement(args[m.keyAt], w, at, pane)
	}
	if !wanted {
		return m.noResults()
	}
	own := make([]any, len(m.wanted))
	for i, position := range m.wanted {
		switch position {
		case timeAt:
			own[i] = at
		case m.providerAt:
			own[i] = p
		case m.timerAt:
			own[i] = timer
		default:
			own[i] = args[position]
		}
	}
	results := m.Func.Call(own)
	p.calls.End(m.families.batches)
	return results
}

func (m *method) noResults() (results []any) {
	for t := range m.signature.Outs() {
		results = append(results, reflect.Zero(t).Interface())
	}
	return results
}
