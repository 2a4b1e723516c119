package ackplan_test

import (
	"slices"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
)

// planForFlink also returns how many steps the plan adds.
func planForFlink(t *testing.T, build func(*builder)) (plan *ackplan.Plan, added int) {
	t.Helper()
	p, s := beam.NewPipelineWithRoot()
	build(&builder{Scope: s})
	plan, err := ackplan.Make(p, ackplan.Settings{Runner: runner.Flink})
	if err != nil {
		t.Fatal(err)
	}
	before, _, _ := p.Build()
	after, _, err := plan.Pipeline.Build()
	if err != nil {
		t.Fatal(err)
	}
	return plan, len(after) - len(before)
}

// A graph that runs as it is must get no step, or its checkpoints would not fit.
func TestWhichFlattensGetStepsBeforeThem(t *testing.T) {
	remember := func(b *builder, keyed beam.PCollection) {
		beam.ParDo0(b.Scope, &bufferFn{state.MakeBagState[string]("b")}, keyed)
	}
	flatten := func(b *builder, inputs ...beam.PCollection) beam.PCollection { return beam.Flatten(b.Scope, inputs...) }
	for name, c := range map[string]struct {
		build func(b *builder, x, y beam.PCollection)
		want  int
	}{
		"both fused":     {func(b *builder, x, y beam.PCollection) { flatten(b, x, y) }, 0},
		"both shuffled":  {func(b *builder, x, y beam.PCollection) { flatten(b, b.shuffle(x), b.shuffle(y)) }, 0},
		"with its own":   {func(b *builder, x, _ beam.PCollection) { flatten(b, x, b.shuffle(x)) }, 0},
		"state on both":  {func(b *builder, x, y beam.PCollection) { remember(b, x); remember(b, y); flatten(b, x, y) }, 0},
		"state twice":    {func(b *builder, x, y beam.PCollection) { remember(b, x); remember(b, x); flatten(b, x, y) }, 0},
		"a joined input": {func(b *builder, x, y beam.PCollection) { beam.CoGroupByKey(b.Scope, x, x); flatten(b, x, y) }, 0},
		"one shuffled":   {func(b *builder, x, y beam.PCollection) { flatten(b, x, b.shuffle(y)) }, 2},
		"state on one":   {func(b *builder, x, y beam.PCollection) { remember(b, x); flatten(b, x, y) }, 2},
		"one grouped":    {func(b *builder, x, y beam.PCollection) { beam.GroupByKey(b.Scope, x); flatten(b, x, y) }, 2},
		"nested":         {func(b *builder, x, y beam.PCollection) { flatten(b, y, flatten(b, x, b.shuffle(x))) }, 4},
	} {
		_, added := planForFlink(t, func(b *builder) {
			texts := b.read()
			c.build(b, beam.AddFixedKey(b.Scope, texts), beam.AddFixedKey(b.Scope, texts))
		})
		if added != c.want {
			t.Errorf("%s: %d steps were added, want %d", name, added, c.want)
		}
	}
}

type otherBufferFn struct{ Buffer state.Bag[string] }

func (*otherBufferFn) ProcessElement(state.Provider, int, string) {}

func TestTheLayoutNoticesASwapAndAllowsARename(t *testing.T) {
	buffer := state.MakeBagState[string]("b")
	one, other := any(&bufferFn{buffer}), any(&otherBufferFn{buffer})
	layout := func(fns ...any) []string {
		plan, _ := planForFlink(t, func(b *builder) {
			texts := b.read()
			for _, fn := range fns {
				beam.ParDo0(b.Scope, fn, beam.AddFixedKey(b.Scope, texts))
			}
		})
		return plan.Layout()
	}
	if swapped := layout(other, one); slices.Equal(layout(one, other), swapped) {
		t.Errorf("each step would get the other's state: %q", swapped)
	}
	if before, renamed := layout(one), layout(other); !slices.Equal(before, renamed) {
		t.Errorf("a rename changed\n%q\nto\n%q", before, renamed)
	}
}
