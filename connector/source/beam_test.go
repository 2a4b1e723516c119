package source_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
)

// These tests pin what the source and the graph check assume of Beam.

func init() {
	register.Function2x1(withSideInput)
	register.Iter1[string]()
	register.Function2x1(withOwnFinalization)
}

func withSideInput(m connector.Message, _ func(*string) bool) connector.Message { return m }

func TestAStepWithASideInputStaysInTheSourcesBundle(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1)...)
	j.hook = func(context.Context, string) error { return errors.New("the write failed") }
	j.record(beam.ParDo(j.scope, withSideInput, j.read(), beam.SideInput{Input: beam.Create(j.scope, "table")}))
	wantError(t, j.run(), "the write failed")
	if stats := j.Stats(j.sub); stats.Acked != 0 {
		t.Errorf("got %+v", stats)
	}
}

var ownFinalizations atomic.Int64

func withOwnFinalization(bf beam.BundleFinalization, m connector.Message) connector.Message {
	bf.RegisterCallback(time.Minute, func() error { ownFinalizations.Add(1); return nil })
	return m
}

func TestAnotherDoFnsFinalizationGoesOnWorking(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1)...)
	before := ownFinalizations.Load()
	j.record(beam.ParDo(j.scope, withOwnFinalization, j.read(source.StopAfter(1))))
	j.mustRun()
	if j.wantAllAckedOnce(1); ownFinalizations.Load() != before+1 {
		t.Error("its callback was not called")
	}
}
