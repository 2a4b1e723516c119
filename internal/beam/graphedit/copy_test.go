package graphedit

import (
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

func same(b []byte) []byte { return b }

func TestChangingACopyLeavesThePipelineAsItWas(t *testing.T) {
	p, s := beam.NewPipelineWithRoot()
	beam.ParDo(s, same, beam.Impulse(s))
	before := p.String()

	copied := Copy(p)
	if copied.String() != before {
		t.Fatalf("the copy is\n%v\nwant\n%v", copied, before)
	}
	steps, _, _ := copied.Build()
	InsertBefore(steps[1], 0, func(col beam.PCollection) beam.PCollection { return beam.Reshuffle(copied.Root(), col) })
	if _, _, err := copied.Build(); err != nil || !strings.Contains(copied.String(), "Reshuffle") {
		t.Errorf("the copy did not take the step: %v\n%v", err, copied)
	}
	if p.String() != before {
		t.Errorf("the pipeline became\n%v\nwant\n%v", p, before)
	}
}
