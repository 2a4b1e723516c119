//go:build unix

package flink

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// With so many, the runner is all but sure to number them anew for another build.
const siblingCount = 6

const signedLine = "step %d of %s found %q"

func init() { beam.RegisterType(reflect.TypeFor[signFn]()) }

// signFn publishes the name that it finds in its state, and leaves its own.
type signFn struct {
	Step  int
	Build string
	Name  state.Value[string]
}

func (fn *signFn) ProcessElement(stored state.Provider, _, _ string) (connector.Message, error) {
	found, _, err := fn.Name.Read(stored)
	if err != nil {
		return connector.Message{}, err
	}
	return line(signedLine, fn.Step, fn.Build, found), fn.Name.Write(stored, fmt.Sprint("step ", fn.Step))
}

// siblings gives one collection to several steps with state, and to one without.
func (s *scene) siblings(build string) *beam.Pipeline {
	p, root := beam.NewPipelineWithRoot()
	keyed := beam.ParDo(root, byUser, source.Read(root, s.Subscription("input"), source.Connect(s.Connection())))
	beam.ParDo(root, forTable, keyed)
	var lines []beam.PCollection
	for step := range siblingCount {
		lines = append(lines, beam.ParDo(root, &signFn{step, build, state.MakeValueState[string]("name")}, keyed))
	}
	sink.Write(root, s.Topic("output"), beam.Flatten(root, lines...), sink.Connect(s.Connection()))
	return p
}

func TestStepsThatShareAnInputResumeWithTheirOwnState(t *testing.T) {
	s := newScene(t)
	f := s.flink()
	f.WorkerPool, f.Parallelism, f.JobName = "", 1, t.Name()
	for _, build := range []string{"the old build", "the new build"} {
		_, stop := s.run(s.siblings(build), f, pipelines.AtStop(pipelines.KeepWindows), pipelines.ShutdownTimeout(patience), pipelines.Restarts(0))
		s.send(1, nil)
		s.AwaitAcked("input")
		if err := stop(); err != nil {
			t.Fatal(err)
		}
	}

	var want []string
	for step := range siblingCount {
		want = append(want, fmt.Sprintf(signedLine, step, "the new build", fmt.Sprint("step ", step)), fmt.Sprintf(signedLine, step, "the old build", ""))
	}
	if got := slices.Sorted(slices.Values(pubsubtest.Payloads(s.Drain("output")))); !slices.Equal(got, want) {
		t.Errorf("got\n%q\nwant\n%q", got, want)
	}
}
