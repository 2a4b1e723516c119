package process_test

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so there may be more of them than cores.
	_ = flag.Set("test.parallel", "12")
	m.Run()
}

// job is a pipeline with a broker of its own. It reads "in-sub", and can write "out" and "dead".
type job struct {
	*pubsubtest.Kit
	t        *testing.T
	pipeline *beam.Pipeline
	scope    beam.Scope
}

func newJob(t *testing.T, options ...pubsubtest.SubscriptionOption) *job {
	t.Parallel()
	return newJobOn(t, pubsubtest.Subscription("input", "in-sub", options...))
}

func newJobOn(t *testing.T, options ...pubsubtest.Option) *job {
	j := &job{t: t, Kit: pubsubtest.New(t, append([]pubsubtest.Option{pubsubtest.Topic("out", "out-sub"), pubsubtest.Topic("dead", "dead-sub")}, options...)...)}
	j.Timeout = 2 * time.Minute
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	return j
}

func (j *job) read(options ...source.Option) beam.PCollection {
	return source.Read(j.scope, j.Subscription("in-sub"), append(options, source.Connect(j.Connection()))...)
}

// write publishes both outputs of a Map.
func (j *job) write(values, failures beam.PCollection) {
	sink.Write(j.scope, j.Topic("out"), values, sink.Connect(j.Connection()))
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), failures, sink.Connect(j.Connection()))
}

// relay passes on each message for which check returns nil.
func (j *job) relay(messages beam.PCollection, check func(ctx context.Context, text string) error, options ...process.Option) {
	j.write(process.Map(j.scope, func(ctx context.Context, m connector.Message) (connector.Message, error) {
		return m, check(ctx, string(m.Data))
	}, messages, options...))
}

func (j *job) run() error { return pipelines.Run(j.t.Context(), j.pipeline, pipelines.Restarts(0)) }

func (j *job) mustRun() {
	j.t.Helper()
	if err := j.run(); err != nil {
		j.t.Fatalf("%+v", err)
	}
}

// start runs the pipeline, with no restarts, until stop is called.
func (j *job) start(options ...pipelines.Option) (stop func() error) {
	ctx, cancel := context.WithCancel(j.t.Context())
	done := make(chan error, 1)
	go func() { done <- pipelines.Run(ctx, j.pipeline, append(options, pipelines.Restarts(0))...) }()
	return func() error {
		cancel()
		return <-done
	}
}

func (j *job) mustStop(stop func() error) {
	j.t.Helper()
	if err := stop(); err != nil {
		j.t.Errorf("the stop was not clean: %+v", err)
	}
}

func (j *job) awaitBacklog(n int) {
	j.t.Helper()
	j.Eventually(fmt.Sprintf("all but %d are acked", n), func() bool { return j.Stats("in-sub").Backlog <= n })
}

// want takes all that a subscription has, which must be these texts in any order.
func (j *job) want(subscription string, texts ...string) {
	j.t.Helper()
	got := pubsubtest.Payloads(j.Drain(subscription))
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(texts))) {
		j.t.Errorf("%s has %d messages, %.200q; want %d", subscription, len(got), strings.Join(got, " "), len(texts))
	}
}

func numbers(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = strconv.Itoa(i)
	}
	return texts
}

// block waits for release, or returns the error of ctx.
func block(ctx context.Context, release <-chan struct{}) error {
	select {
	case <-release:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("want an error with %q, got %+v", part, err)
		}
	}
}
