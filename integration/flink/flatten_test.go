//go:build unix

package flink

import (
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

func init() { beam.RegisterFunction(idLine) }

func idLine(_, id string) connector.Message { return line("%s", id) }

func TestAFlattenOfFusedAndUnfusedInputsRuns(t *testing.T) {
	s := newScene(t)
	p, root := beam.NewPipelineWithRoot()
	messages := source.Read(root, s.Subscription("input"), source.Connect(s.Connection()))
	keyed := func() beam.PCollection { return beam.ParDo(root, byUser, messages) }
	besideState, besideGrouping := keyed(), keyed()
	beam.ParDo(root, &signFn{Name: state.MakeValueState[string]("name")}, besideState)
	beam.GroupByKey(root, besideGrouping)
	all := beam.Flatten(root, keyed(), besideState, besideGrouping, beam.Reshuffle(root, keyed()))
	sink.Write(root, s.Topic("output"), beam.ParDo(root, idLine, all), sink.Connect(s.Connection()))

	f := s.flink()
	f.WorkerPool, f.Parallelism, f.JobName = "", 1, t.Name()
	_, stop := s.run(p, f, pipelines.AtStop(pipelines.KeepWindows), pipelines.ShutdownTimeout(patience), pipelines.Restarts(0))
	s.send(1, nil)
	s.AwaitAcked("input")
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	if got, want := pubsubtest.Payloads(s.Drain("output")), slices.Repeat(s.sent, 4); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
