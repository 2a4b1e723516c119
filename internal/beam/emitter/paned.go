package emitter

import (
	"context"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// RegisterPaned makes F, a named func, an emitter that gives each element the pane
// that [PaneOf] has. Call it from an init function.
func RegisterPaned[F ~func(typex.EventTime, T), T any]() {
	exec.RegisterEmitter(reflect.TypeFor[F](), func(next exec.ElementProcessor) exec.ReusableEmitter {
		e := &emitter{next: next}
		var element exec.FullValue
		e.value = F(func(at typex.EventTime, value T) {
			element = exec.FullValue{Elm: value, Timestamp: at, Windows: e.current.Windows, Pane: *e.pane}
			if err := next.ProcessElement(e.ctx, &element); err != nil {
				panic(err) // As Beam's own emitters do.
			}
		})
		return paned{e}
	})
}

// PaneOf returns the pane for the next element of a bundle's paned emitter.
func PaneOf(b *worker.Bundle) *typex.PaneInfo { return worker.Local[typex.PaneInfo](b, "emitter") }

// OutputOf returns the steps that a bundle's paned emitter leads to.
func OutputOf(b *worker.Bundle) *exec.ElementProcessor {
	return worker.Local[exec.ElementProcessor](b, "emitter")
}

type paned struct{ *emitter }

func (p paned) Init(ctx context.Context, pane typex.PaneInfo, windows []typex.Window, time typex.EventTime) error {
	if b := worker.BundleOf(ctx); b != nil {
		p.pane, *OutputOf(b) = PaneOf(b), p.next
	}
	return p.emitter.Init(ctx, pane, windows, time)
}
