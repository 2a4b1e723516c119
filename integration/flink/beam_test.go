//go:build unix

package flink

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/periodic"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() { register.Function2x1(withTable) }

func withTable(m connector.Message, _ func(*string) bool) connector.Message { return m }

// When this fails, Beam has mended its runner, and Run's refusal can go.
func TestSideInputFailsCheckpoints(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.startPools(testPool)
	p, root := beam.NewPipelineWithRoot()
	messages := source.Read(root, s.Subscription("input"), source.Connect(s.Connection()))
	sink.Write(root, s.Topic("output"), beam.ParDo(root, withTable, messages, beam.SideInput{Input: beam.Create(root, "row")}), sink.Connect(s.Connection()))

	wait, _ := s.run(p, s.flink())
	if err := wait(); !errors.Is(err, pipelines.ErrRefused) || !strings.Contains(err.Error(), "process.Lookup") {
		t.Errorf("got %v, want a refusal with what works", err)
	}
	wait, _ = s.run(p, s.flink(), pipelines.AcceptEarlyAcks())
	if err := wait(); err == nil || !strings.Contains(err.Error(), "cannot checkpoint a side input") {
		t.Errorf("run all the same, it gave %+v", err)
	}
}

func TestDrainEndsAPeriodicImpulse(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.startPools(testPool)
	p := s.pipeline(true)
	beam.ParDo(p.Root(), loadTable, periodic.Impulse(p.Root(), time.Now(), time.Now().Add(24*time.Hour), time.Second, true))
	_, stop := s.run(p, s.flink())
	s.send(100, nil)
	s.AwaitAcked("input")
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	s.wantAllCopied()
}
