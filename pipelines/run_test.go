package pipelines_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/stats"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

func init() { register.Function2x2(callStep) }

type stepKey struct{}

// step is a DoFn's body, which reaches it through the context.
type step func(text string) error

func callStep(ctx context.Context, m connector.Message) (connector.Message, error) {
	return m, ctx.Value(stepKey{}).(step)(string(m.Data))
}

// steppedRelay is a relay from "from-sub" to "onto" with a step between.
type steppedRelay struct {
	*pubsubtest.Kit
	stop context.CancelFunc
	done chan error
}

func newSteppedRelay(t *testing.T, payloads ...string) *steppedRelay {
	residue.Reset()
	t.Cleanup(residue.Reset)
	r := &steppedRelay{Kit: pubsubtest.New(t, pubsubtest.Topic("from", "from-sub"), pubsubtest.Topic("onto", "onto-sub")), done: make(chan error, 1)}
	r.Publish("from", pubsubtest.Text(payloads...)...)
	return r
}

func (r *steppedRelay) start(t *testing.T, between step, options ...pipelines.Option) {
	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, r.Subscription("from-sub"), source.Connect(r.Connection()), source.FlowControl(1, 0))
	sink.Write(s, r.Topic("onto"), beam.ParDo(s, callStep, messages), sink.Connect(r.Connection()))
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.WithValue(t.Context(), stepKey{}, between))
	go func() { r.done <- pipelines.Run(ctx, p, options...) }()
}

func passOn(string) error { return nil }

func anyMessage(connector.Message) bool { return true }

func TestAStopFinishesAndAcksWhatIsInFlight(t *testing.T) {
	r := newSteppedRelay(t, "a", "b")
	hang := r.Hang(pubsubtest.Publish, pubsubtest.Holding(anyMessage))
	r.start(t, passOn)
	r.Eventually("a publish is in flight", func() bool { return hang.Hits() > 0 })
	r.stop()
	hang.Heal()
	err, in := <-r.done, r.Stats("from-sub")
	if err != nil || in.Acked == 0 || in.Acked != r.Stats("onto-sub").Backlog || in.Outstanding != 0 || len(residue.Incidents()) != 0 {
		t.Errorf("got %v, with %+v and %+v", err, in, residue.Incidents())
	}
}

func TestAHungPublisherDoesNotCostTheSubscriberItsNacks(t *testing.T) {
	r := newSteppedRelay(t, "a")
	hang := r.Hang(pubsubtest.Publish, pubsubtest.Holding(anyMessage))
	r.start(t, passOn, pipelines.ShutdownTimeout(4*time.Second))
	r.Eventually("a publish is in flight", func() bool { return hang.Hits() > 0 })
	r.stop()
	err, in, left := <-r.done, r.Stats("from-sub"), residue.Incidents()
	if !errors.Is(err, shutdown.ErrAbandoned) || in.Nacked != 1 || in.Acked != 0 || len(left) != 1 || left[0].Owner != residue.Publisher {
		t.Errorf("got %v, with %+v and %+v", err, in, left)
	}
}

func TestAStopDoesNotWaitForAStuckDoFn(t *testing.T) {
	r := newSteppedRelay(t, "a")
	r.start(t, func(string) error { r.stop(); <-t.Context().Done(); return nil }, pipelines.ShutdownTimeout(3*time.Second))
	if err, in := <-r.done, r.Stats("from-sub"); err == nil || !strings.Contains(err.Error(), "handed back") || in.Nacked != 1 {
		t.Errorf("got %v, with %+v", err, in)
	}
}

func TestRestartsRunOutWithAShortError(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error": func() error { return errors.New("the database is down") },
		"panic": func() error { panic("the database is down") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newSteppedRelay(t, "a")
			var attempts atomic.Int64
			r.start(t, func(string) error { attempts.Add(1); return fail() }, pipelines.Restarts(2))
			err := <-r.done
			short, long := fmt.Sprint(err), fmt.Sprintf("%+v", err)
			t.Log(short)
			if attempts.Load() != 3 || !strings.Contains(short, `the database is down (on message "1"`) || len(short) > 350 || len(long) < 2*len(short) {
				t.Errorf("after %d attempts, got %s", attempts.Load(), long)
			}
		})
	}
}

func TestProgressResetsTheCountOfRestarts(t *testing.T) {
	payloads := []string{"a", "b", "c", "d"}
	r := newSteppedRelay(t, payloads...)
	var calls atomic.Int64
	r.start(t, func(string) error {
		if calls.Add(1)%2 == 0 {
			return errors.New("every second one fails")
		}
		return nil
	}, pipelines.Restarts(1))
	r.AwaitAcked("from-sub")
	r.stop()
	err, got := <-r.done, slices.Sorted(slices.Values(pubsubtest.Payloads(r.Drain("onto-sub"))))
	if err != nil || !slices.Equal(got, payloads) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnUnsafePipelineRunsOnlyIfTheRiskIsAccepted(t *testing.T) {
	r := newSteppedRelay(t, "a")
	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, r.Subscription("from-sub"), source.Connect(r.Connection()), source.StopAfter(1))
	sessions := beam.WindowInto(s, window.NewSessions(time.Minute), messages)
	sink.Write(s, r.Topic("onto"), beam.DropKey(s, stats.Count(s, sessions)), sink.Connect(r.Connection()), sink.EncodeJSON())
	if err := pipelines.Run(t.Context(), p); !errors.Is(err, pipelines.ErrRefused) || !errors.Is(err, pipelines.ErrPermanent) || r.Stats("from-sub").Delivered != 0 {
		t.Fatalf("got %v", err)
	}
	if err := pipelines.Run(t.Context(), p, pipelines.AcceptEarlyAcks()); err != nil || r.Stats("onto-sub").Backlog != 1 {
		t.Errorf("got %v", err)
	}
}

func TestABadOptionIsNamed(t *testing.T) {
	for name, option := range map[string]pipelines.Option{"Restarts": pipelines.Restarts(-2), "ShutdownTimeout": pipelines.ShutdownTimeout(0)} {
		if err := pipelines.Run(t.Context(), beam.NewPipeline(), option); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v", err)
		}
	}
}
