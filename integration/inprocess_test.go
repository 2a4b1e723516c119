package integration

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	register.Function3x1(userStep)
	register.Emitter1[connector.Message]()
}

// stepFunc is a user's own step, between the source and the sink.
type stepFunc func(m connector.Message, emit func(connector.Message)) error

type stepKey struct{}

func userStep(ctx context.Context, m connector.Message, emit func(connector.Message)) error {
	return ctx.Value(stepKey{}).(stepFunc)(m, emit)
}

var errStepFailed = errors.New("the user's step failed")

// tripwire is a step that passes messages on, and fails once each time it is armed.
type tripwire struct{ armed atomic.Bool }

func (w *tripwire) step(m connector.Message, emit func(connector.Message)) error {
	if emit(m); w.armed.Swap(false) {
		return errStepFailed
	}
	return nil
}

// run is a pipeline that runs in the test's own process, as a library user's does.
type run struct {
	s      *scene
	budget time.Duration
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// run starts source, step and sink, with no limit on restarts. The sink connects
// to the scene's address, and the source straight to the broker.
func (s *scene) run(budget time.Duration, step stepFunc, options ...sink.Option) *run {
	p, root := beam.NewPipelineWithRoot()
	messages := source.Read(root, s.Subscription(inSubscription), source.Connect(s.Connection()))
	options = append(options, sink.Connect(connector.Connection{Emulator: s.address}))
	sink.Write(root, s.Topic(outTopic), beam.ParDo(root, userStep, messages), options...)

	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), stepKey{}, step))
	r := &run{s: s, budget: budget, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = pipelines.Run(ctx, p, pipelines.ShutdownTimeout(budget), pipelines.Restarts(-1))
	}()
	s.t.Cleanup(cancel)
	return r
}

// await waits for a condition, and fails at once if the pipeline ends first.
func (r *run) await(what string, condition func() bool) {
	r.s.t.Helper()
	r.s.Eventually(what, func() bool {
		select {
		case <-r.done:
			r.s.t.Fatalf("the pipeline ended before %s: %v", what, r.err)
		default:
		}
		return condition()
	})
}

func (r *run) awaitAcked() {
	r.s.t.Helper()
	r.await("every message was acked", func() bool { return r.s.input().Backlog == 0 })
}

// stop fails unless Run returns in time, and returns its error.
func (r *run) stop() error {
	r.s.t.Helper()
	r.cancel()
	select {
	case <-r.done:
	case <-time.After(r.budget + stopGrace):
		r.s.t.Fatalf("the stop overran: Run has not returned, with a budget of %v", r.budget)
	}
	return r.err
}

var unlabelledSample = regexp.MustCompile(`(?m)^(beampubsub_\w+) (\S+)$`)

// scrape returns this process's metrics that have no labels, as Prometheus would see them.
func scrape() map[string]int {
	response := httptest.NewRecorder()
	monitoring.Handler().ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	samples := map[string]int{}
	for _, match := range unlabelledSample.FindAllStringSubmatch(response.Body.String(), -1) {
		value, _ := strconv.ParseFloat(match[2], 64)
		samples[match[1]] = int(value)
	}
	return samples
}

func restartsSoFar() int { return scrape()["beampubsub_restarts_total"] }
