package sink

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// An outcome comes long after its element, when Beam's own emitters would give
// it the windows and time of another element, or in FinishBundle those of none.
// Beam picks an emitter by the name of its type, so these types get one that can
// note an element's place and emit there later.
//
// They are universal so that the DoFn can pass them a request in place of an
// element: a *probe to fill in, or a *placed to emit.
type (
	publishedOutput func(beam.X)
	failedOutput    func(beam.Y)
)

func init() {
	exec.RegisterEmitter(reflect.TypeFor[publishedOutput](), func(next exec.ElementProcessor) exec.ReusableEmitter {
		e := &emitter{next: next}
		e.value = publishedOutput(func(request beam.X) { e.serve(request) })
		return e
	})
	exec.RegisterEmitter(reflect.TypeFor[failedOutput](), func(next exec.ElementProcessor) exec.ReusableEmitter {
		e := &emitter{next: next}
		e.value = failedOutput(func(request beam.Y) { e.serve(request) })
		return e
	})
}

// place is where an element stands in its PCollection.
type place struct {
	windows []typex.Window
	time    typex.EventTime
	pane    typex.PaneInfo
}

type probe struct {
	current place
	isRead  bool // Some transform reads the output.
}

type placed struct {
	element any
	at      *place
	err     error // Of the transforms that follow.
}

type emitter struct {
	next    exec.ElementProcessor
	value   any
	ctx     context.Context
	current place
}

func (e *emitter) Init(ctx context.Context, pane typex.PaneInfo, windows []typex.Window, time typex.EventTime) error {
	e.ctx, e.current = ctx, place{windows, time, pane}
	return nil
}

func (e *emitter) Value() any { return e.value }

func (e *emitter) serve(request any) {
	switch r := request.(type) {
	case *probe:
		r.current, r.isRead = e.current, isRead(e.next)
	case *placed:
		r.err = e.next.ProcessElement(e.ctx, &exec.FullValue{Elm: r.element, Windows: r.at.windows, Timestamp: r.at.time, Pane: r.at.pane})
	}
}

func isRead(next exec.ElementProcessor) bool {
	if counting, ok := next.(*exec.PCollection); ok {
		next = counting.Out
	}
	_, discards := next.(*exec.Discard)
	return !discards
}
