// Package emitter gives a DoFn an output that can say whether anything reads it,
// and can emit in the windows and at the time of an earlier element.
//
// Beam's own emitters use those of the current element, or in FinishBundle of
// none. But Beam picks an emitter by the name of its type, so a type that is
// registered here gets another. The type is universal, so that the DoFn can pass
// a request in place of an element: a *Probe to fill in, or a *Placed to emit.
package emitter

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// Register makes Beam serve a DoFn's parameter of type F with this package's
// emitter. F is a named func of a universal type such as beam.X. Call it from
// an init function.
func Register[F ~func(U), U any]() {
	exec.RegisterEmitter(reflect.TypeFor[F](), func(next exec.ElementProcessor) exec.ReusableEmitter {
		e := &emitter{next: next}
		e.value = F(func(request U) { e.serve(request) })
		return e
	})
}

// Place is where an element stands in its PCollection.
type Place struct {
	Windows []typex.Window
	Time    typex.EventTime
	Pane    typex.PaneInfo
}

// Probe asks about the current element and the output.
type Probe struct {
	Current Place
	IsRead  bool // Some transform reads the output.
}

// Placed asks for an element to be emitted.
type Placed struct {
	Element any
	At      *Place
	Err     error // The error of the transforms that follow.
}

type emitter struct {
	next    exec.ElementProcessor
	value   any
	ctx     context.Context
	current Place
	pane    *typex.PaneInfo // Set only by an emitter from [RegisterPaned].
}

func (e *emitter) Init(ctx context.Context, pane typex.PaneInfo, windows []typex.Window, time typex.EventTime) error {
	e.ctx, e.current = ctx, Place{windows, time, pane}
	return nil
}

func (e *emitter) Value() any { return e.value }

func (e *emitter) serve(request any) {
	switch r := request.(type) {
	case *Probe:
		r.Current, r.IsRead = e.current, isRead(e.next)
	case *Placed:
		r.Err = e.next.ProcessElement(e.ctx, &exec.FullValue{Elm: r.Element, Windows: r.At.Windows, Timestamp: r.At.Time, Pane: r.At.Pane})
	}
}

func isRead(next exec.ElementProcessor) bool {
	if counting, ok := next.(*exec.PCollection); ok {
		next = counting.Out
	}
	_, discards := next.(*exec.Discard)
	return !discards
}
