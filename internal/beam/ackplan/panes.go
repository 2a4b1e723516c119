package ackplan

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window/trigger"
)

// Panes returns a line for each grouping, with its accumulation mode, lateness
// and kind of trigger. These decide in which windows an exact job keeps its
// elements.
//
// Named jobs store these lines, so their wording must not change.
func (g *Graph) Panes() (lines []string) {
	for _, step := range g.steps {
		if groups(step) {
			s := windowing(step)
			lines = append(lines, fmt.Sprintf("collection %d's panes: %s, lateness %v, trigger %s",
				step.Input[0].From.ID(), panesOf(s), duration(mtime.Time(s.AllowedLateness)), kindsOf(s.Trigger)))
		}
	}
	return lines
}

func panesOf(s *window.WindowingStrategy) string {
	if s.AccumulationMode == window.Accumulating {
		return "accumulating"
	}
	return "discarding"
}

// kindsOf spells out a trigger without its counts and delays, which may change.
func kindsOf(t trigger.Trigger) string {
	if t == nil {
		return "none"
	}
	kind, parts := reflect.Indirect(reflect.ValueOf(t)).Type().Name(), []string(nil)
	for _, part := range partsOf(t) {
		parts = append(parts, kindsOf(part))
	}
	return strings.TrimSuffix(kind, "Trigger") + "(" + strings.Join(parts, ", ") + ")"
}
