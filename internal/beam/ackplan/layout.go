package ackplan

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
)

// Layout returns a line for each step for which Flink keeps state. A checkpoint
// fits only a graph with the same lines.
//
// Flink knows a grouping by its scope, and any other such step by the number of
// its input, which counts the outputs of all the steps before it. It would give
// one step's state to another that took its place, and it notices no change of
// type or window. Names of DoFns may change, so they are left out unless nothing
// else tells two steps apart.
//
// Named jobs store these lines, so their wording must not change.
func (g *Graph) Layout() []string {
	var lines []string
	for _, step := range g.steps {
		if !keepsState(step) {
			continue
		}
		line := string(step.Op)
		if source, ok := doFn[Source](step); ok {
			line = "read of " + source.Describe().Name
		}
		if step.Op == graph.CoGBK {
			line += fmt.Sprintf(" in scope %q", step.Scope())
		}
		var inputs []string
		for _, in := range step.Input {
			inputs = append(inputs, fmt.Sprintf("collection %d of %s in %s", in.From.ID(), encoding(in.From.Coder), windows(in.From)))
		}
		line += " on " + strings.Join(inputs, " and ")
		line += stateOf(step)
		if g.hasTwin(step) {
			line += ", in " + label(step)
		}
		lines = append(lines, line)
	}
	// The steps that planning adds are numbered after the user's, so the totals
	// must match too.
	return append(lines, fmt.Sprintf("%d steps with %d outputs in all", len(g.steps), len(g.producers)))
}

func stateOf(step *graph.MultiEdge) (text string) {
	for _, name := range slices.Sorted(maps.Keys(step.StateCoders)) {
		text += fmt.Sprintf(", with state %q of %s", name, encoding(step.StateCoders[name]))
	}
	return text
}

// hasTwin reports whether another step could take the place of a stateful one and leave the lines as they are.
func (g *Graph) hasTwin(step *graph.MultiEdge) bool {
	if !isStateful(step) || isDeduplicator(step) {
		return false
	}
	describe := func(step *graph.MultiEdge) string {
		return encoding(step.Input[0].From.Coder) + windows(step.Input[0].From) + stateOf(step)
	}
	own := describe(step)
	return slices.ContainsFunc(g.steps, func(other *graph.MultiEdge) bool {
		return other != step && isStateful(other) && describe(other) == own
	})
}

func keepsState(step *graph.MultiEdge) bool {
	if step.Op == graph.ParDo {
		return step.DoFn.IsSplittable() || isStateful(step) || len(step.Input) > 1
	}
	return step.Op == graph.CoGBK || step.Op == graph.Reshuffle || step.Op == graph.Combine
}

func windows(collection *graph.Node) string {
	fn := collection.WindowingStrategy().Fn
	return fmt.Sprintf("windows %s(size %v, period %v, gap %v)", fn.Kind, fn.Size, fn.Period, fn.Gap)
}

func encoding(c *coder.Coder) string {
	switch {
	case c == nil:
		return "nothing"
	case len(c.Components) > 0:
		var parts []string
		for _, component := range c.Components {
			parts = append(parts, encoding(component))
		}
		return fmt.Sprintf("%s<%s>", c.Kind, strings.Join(parts, ", "))
	case c.Kind == coder.Row:
		return fields(c.T.Type(), nil)
	default:
		return c.T.Type().String()
	}
}

// fields spells out a struct, which Beam's row coder writes field by field, without names.
func fields(t reflect.Type, within []reflect.Type) string {
	if slices.Contains(within, t) {
		return "itself"
	}
	within = append(within, t)
	switch t.Kind() {
	case reflect.Struct:
		var parts []string
		for field := range t.Fields() {
			if field.IsExported() || field.Anonymous {
				parts = append(parts, field.Name+" "+fields(field.Type, within))
			}
		}
		return "{" + strings.Join(parts, "; ") + "}"
	case reflect.Pointer:
		return "*" + fields(t.Elem(), within)
	case reflect.Slice, reflect.Array:
		return "[]" + fields(t.Elem(), within)
	case reflect.Map:
		return "map[" + fields(t.Key(), within) + "]" + fields(t.Elem(), within)
	default:
		return t.Kind().String()
	}
}
