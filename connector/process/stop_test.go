package process_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// budget is roomy for a busy machine. Half of it passes before calls are cancelled.
const budget = 10 * time.Second

func keyed(key string, texts ...string) []connector.Message {
	messages := pubsubtest.Text(texts...)
	for i := range messages {
		messages[i].OrderingKey = key
	}
	return messages
}

func TestAStopLetsCallsFinishAndHandsBackACancelledOneWithItsKey(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered())
	j.Publish("input", slices.Concat(keyed("a", "before", "stuck", "after"), keyed("b", "slow"))...)
	var waiting atomic.Int32
	release := make(chan struct{})
	j.relay(j.read(), func(ctx context.Context, text string) error {
		switch text {
		case "stuck":
			waiting.Add(1)
			return process.Permanent(block(ctx, nil)) // Not even this may make it a failure.
		case "slow":
			waiting.Add(1)
			return block(ctx, release)
		}
		return nil
	})
	stop := j.start(pipelines.ShutdownTimeout(budget))
	j.Eventually("two calls wait", func() bool { return waiting.Load() == 2 })
	time.AfterFunc(budget/10, func() { close(release) })
	j.mustStop(stop)
	j.want("out-sub", "before", "slow")
	j.want("dead-sub")
	if stats := j.Stats("in-sub"); stats.Acked != 2 || stats.Backlog != 2 || stats.Outstanding != 0 {
		t.Errorf("want two acked and two handed back, got %+v", stats)
	}
}

func TestAStopAcksNothingThatACancelledCallWasMadeFrom(t *testing.T) {
	for name, between := range map[string]func(beam.Scope, beam.PCollection) beam.PCollection{
		"after a shuffle": beam.Reshuffle,
		"after a merge": func(s beam.Scope, messages beam.PCollection) beam.PCollection {
			return beam.ParDo(s, &pairFn{}, messages)
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Publish("input", pubsubtest.Text("a", "b")...)
			var waiting atomic.Bool
			j.relay(between(j.scope, j.read()), func(ctx context.Context, _ string) error {
				waiting.Store(true)
				return block(ctx, nil)
			})
			stop := j.start(pipelines.ShutdownTimeout(budget))
			j.Eventually("a call waits", waiting.Load)
			j.mustStop(stop)
			j.want("dead-sub")
			j.want("in-sub", "a", "b")
		})
	}
}

func TestACallThatIgnoresTheStopIsResidue(t *testing.T) {
	j := newJob(t)
	j.Publish("input", pubsubtest.Text("deaf", "quick")...)
	j.relay(j.read(), func(_ context.Context, text string) error {
		if text == "deaf" {
			<-t.Context().Done()
		}
		return nil
	})
	abandoned := func() uint64 {
		counts := residue.Snapshot()
		return counts[slices.IndexFunc(counts, func(c residue.Count) bool { return c.Owner == residue.CallPool && c.Kind == residue.ShutdownAbandoned })].Value
	}
	before := abandoned()
	stop := j.start(pipelines.ShutdownTimeout(budget))
	j.awaitBacklog(1)
	if err := stop(); !errors.Is(err, shutdown.ErrAbandoned) || abandoned() != before+1 {
		t.Errorf("got %v, and %d abandoned closes", err, abandoned()-before)
	}
	j.want("in-sub", "deaf")
}
