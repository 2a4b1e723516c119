package ackplan_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

func subject(s string) (string, error)                   { return s, nil }
func called(_ context.Context, s string) (string, error) { return s, nil }
func explode(string, func(string))                       {}

type mergeFn struct{ _ []string }

func (*mergeFn) ProcessElement(string, func(string)) {}

func (b *builder) call(col beam.PCollection) beam.PCollection {
	values, _ := process.Map(b.Scope, called, col)
	return values
}

func (b *builder) sumUp(col beam.PCollection) {
	beam.ParDo0(b.Scope, store, b.do(row, stats.Count(b.Scope, beam.WindowInto(b.Scope, minutes, col))))
}

// Each pipeline has one Map, or else one step called subject.
func TestHowAStepMayKeepAnElement(t *testing.T) {
	for name, c := range map[string]struct {
		build func(*builder)
		want  acks.Step
	}{
		"a Map before windows":     {func(b *builder) { b.sumUp(b.call(b.do(explode, b.read()))) }, acks.Step{Traced: true, Sole: true}},
		"a Map beside windows":     {func(b *builder) { in := b.read(); b.call(in); b.sumUp(in) }, acks.Step{Traced: true, Apart: true}},
		"a Map on one of two ways": {func(b *builder) { in := b.read(); b.sumUp(b.call(in)); b.sumUp(in) }, acks.Step{Traced: true}},
		"a Map after a merge":      {func(b *builder) { b.sumUp(b.call(b.do(&mergeFn{}, b.read()))) }, acks.Step{}},
		"a DoFn before windows":    {func(b *builder) { b.sumUp(b.do(subject, b.read())) }, acks.Step{Traced: true, Sole: true, Retriable: true}},
		"a DoFn beside windows":    {func(b *builder) { in := b.read(); b.do(subject, in); b.sumUp(in) }, acks.Step{Traced: true, Retriable: true}},
		"a DoFn for each of a message's elements": {
			func(b *builder) { b.sumUp(b.do(subject, b.do(explode, b.read()))) }, acks.Step{Traced: true, Retriable: true},
		},
	} {
		p := beam.NewPipeline()
		c.build(&builder{p.Root()})
		plan, err := ackplan.Make(p, ackplan.Settings{Runner: runner.Prism})
		if err != nil {
			t.Fatal(name, err)
		}
		var read ackplan.ReadPlan
		var id string
		steps, _, _ := plan.Pipeline.Build()
		for _, step := range steps {
			if strings.HasSuffix(step.Name(), ".readFn") {
				read = reflect.ValueOf(step.DoFn.Recv).Elem().FieldByName("Plan").Interface().(ackplan.ReadPlan)
			} else if strings.HasSuffix(step.Name(), ".mapFn") || strings.HasSuffix(step.Name(), ".subject") {
				id = fmt.Sprint("e", step.ID())
			}
		}
		if got, found := read.Steps[id]; !found || got != c.want || read.Outlasts != c.want.Apart {
			t.Errorf("%s: got %+v and Outlasts %v, want %+v", name, got, read.Outlasts, c.want)
		}
	}
}
