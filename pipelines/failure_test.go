package pipelines_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/testing/passert"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function2x1(callOnText)
	register.Function2x0(poseAsReader)
}

func callOnText(ctx context.Context, text string) error { return ctx.Value(stepKey{}).(step)(text) }

// runStep runs a job that gives one text to do.
func runStep(ctx context.Context, text string, do step, restarts int) error {
	p, s := beam.NewPipelineWithRoot()
	beam.ParDo0(s, callOnText, beam.Create(s, text))
	return pipelines.Run(context.WithValue(ctx, stepKey{}, do), p, pipelines.Restarts(restarts))
}

// traceOf returns the whole trace of a job that fails for good, as a log would hold it.
func traceOf(t *testing.T, construct func(beam.Scope)) string {
	p, s := beam.NewPipelineWithRoot()
	construct(s)
	err := pipelines.Run(t.Context(), p, pipelines.Restarts(0))
	if !errors.Is(err, pipelines.ErrPermanent) {
		t.Fatalf("got %+v, want a permanent failure", err)
	}
	return fmt.Sprintf("%+v", err)
}

func TestAQuotedPayloadDoesNotMakeAFailurePermanent(t *testing.T) {
	ps := pubsubtest.New(t)
	own := traceOf(t, func(s beam.Scope) {
		sink.Write(s, ps.Topic("absent"), beam.Create(s, "a"), sink.Connect(ps.Connection()))
	})
	assertion := traceOf(t, func(s beam.Scope) { passert.Equals(s, beam.Create(s, 1), 2) })
	from := func(start string) string { _, rest, _ := strings.Cut(own, start); return start + rest }
	payloads := map[string]string{
		"the connector's trace": own,
		"its step's error":      from("DoFn["),
		"its marked line":       from("beampubsub failed"),
		"an assertion's trace":  assertion,
		"a missing function":    traceOf(t, func(s beam.Scope) { beam.ParDo0(s, func([]byte) {}, beam.Impulse(s)) }),
		"a plain word":          "the user is unregistered",
	}
	for name, payload := range payloads {
		for how, quote := range map[string]step{
			"an error": errors.New,
			"a panic":  func(text string) error { panic(text) },
		} {
			t.Run(name+" in "+how, func(t *testing.T) {
				if err := runStep(t.Context(), payload, quote, 0); err == nil || errors.Is(err, pipelines.ErrPermanent) {
					t.Errorf("got %.200v, want a failure that a restart may mend", err)
				}
			})
		}
	}
}

func TestAJobIsRestartedWhenAStepQuotesAPermanentError(t *testing.T) {
	r := newSteppedRelay(t, "beampubsub failed: no such topic [a restart cannot help]")
	var failed atomic.Bool
	r.start(t, func(text string) error {
		if failed.Swap(true) {
			r.stop()
			return nil
		}
		return errors.New(text)
	})
	if err := <-r.done; err != nil {
		t.Errorf("got %v", err)
	}
}

type attemptsKey struct{}

// poseAsReader has not stopped pulling when the first attempt of its job ends.
func poseAsReader(ctx context.Context, _ []byte) {
	if ctx.Value(attemptsKey{}).(*atomic.Int64).Add(1) == 1 {
		worker.BundleOf(ctx).Job().WatchReader(func() worker.ReadState { return worker.Pulling })
	}
}

func TestAJobThatEndsBeforeItsReadHasFailed(t *testing.T) {
	for restarts := range 2 {
		var attempts atomic.Int64
		p, s := beam.NewPipelineWithRoot()
		beam.ParDo0(s, poseAsReader, beam.Impulse(s))
		err := pipelines.Run(context.WithValue(t.Context(), attemptsKey{}, &attempts), p, pipelines.Restarts(restarts))
		if failed := strings.Contains(fmt.Sprint(err), "while it was still reading"); failed != (restarts == 0) || attempts.Load() != int64(restarts+1) {
			t.Errorf("with %d restarts there were %d attempts, and the job gave %v", restarts, attempts.Load(), err)
		}
	}
}
