package source_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function3x2(record)
	register.Function1x2(keyByNothing)
	register.Function4x2(recordWindow)
	register.Iter1[connector.Message]()
}

// job is a pipeline with a broker of its own, which has the topic "orders".
type job struct {
	*pubsubtest.Kit
	t        *testing.T
	pipeline *beam.Pipeline
	scope    beam.Scope
	// sub is a subscription to "orders", named so that its metrics are the test's own.
	sub     string
	metrics *metrics.Source
	// hook runs before each element is recorded, and may block or fail.
	hook func(ctx context.Context, text string) error

	mu      sync.Mutex
	seen    []sighting
	windows map[beam.EventTime]int // by their last instant
}

type sighting struct {
	connector.Message
	at beam.EventTime
}

type jobKey struct{}

// freeNames are used in turn, since only so many subscriptions get metrics of their own.
var freeNames = func() chan string {
	names := make(chan string, metrics.MaxLabels/2)
	for i := range cap(names) {
		names <- fmt.Sprint("sub-", i)
	}
	return names
}()

func newJob(t *testing.T, options ...pubsubtest.SubscriptionOption) *job {
	t.Parallel()
	j := &job{t: t, sub: <-freeNames, windows: map[beam.EventTime]int{}}
	t.Cleanup(func() { freeNames <- j.sub })
	j.Kit = pubsubtest.New(t, pubsubtest.Subscription("orders", j.sub, options...))
	j.metrics = metrics.ForSource(j.Subscription(j.sub))
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	return j
}

func (j *job) read(options ...source.Option) beam.PCollection {
	return source.Read(j.scope, j.Subscription(j.sub), append(options, source.Connect(j.Connection()))...)
}

func (j *job) record(messages beam.PCollection) beam.PCollection {
	return beam.ParDo(j.scope, record, messages)
}

// recordWindows stands for a write behind a GroupByKey.
func (j *job) recordWindows(windowed beam.PCollection) beam.PCollection {
	return beam.ParDo(j.scope, recordWindow, beam.GroupByKey(j.scope, beam.ParDo(j.scope, keyByNothing, windowed)))
}

func (j *job) context() context.Context { return context.WithValue(j.t.Context(), jobKey{}, j) }

func (j *job) run(options ...pipelines.Option) error {
	return pipelines.Run(j.context(), j.pipeline, append([]pipelines.Option{pipelines.Restarts(0)}, options...)...)
}

func (j *job) mustRun(options ...pipelines.Option) {
	j.t.Helper()
	if err := j.run(options...); err != nil {
		j.t.Fatalf("%+v", err)
	}
}

// start runs the pipeline until stop is called, which expects a clean stop.
func (j *job) start(options ...pipelines.Option) (stop func()) {
	ctx, cancel := context.WithCancel(j.context())
	done := make(chan error, 1)
	go func() { done <- pipelines.Run(ctx, j.pipeline, options...) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			j.t.Errorf("the stop was not clean: %+v", err)
		}
	})
	j.t.Cleanup(stop)
	return stop
}

func (j *job) sightings() []sighting {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.seen)
}

func (j *job) texts() (texts []string) {
	for _, s := range j.sightings() {
		texts = append(texts, string(s.Data))
	}
	return texts
}

func (j *job) awaitSeen(n int) {
	j.t.Helper()
	j.Eventually(fmt.Sprintf("%d messages are seen", n), func() bool { return len(j.sightings()) >= n })
}

func (j *job) inWindows() (total int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, n := range j.windows {
		total += n
	}
	return total
}

func (j *job) wantAllAckedOnce(n int) {
	j.t.Helper()
	if stats := j.Stats(j.sub); stats.Backlog != 0 || stats.Acked != n || stats.Redelivered != 0 {
		j.t.Errorf("want %d acked and none redelivered, got %+v", n, stats)
	}
}

// failOnce returns a hook that fails the first time that it sees text.
func failOnce(text string) func(context.Context, string) error {
	var once sync.Once
	return func(_ context.Context, got string) (err error) {
		if got == text {
			once.Do(func() { err = errors.New("a passing fault") })
		}
		return err
	}
}

func numbered(n int) []connector.Message {
	messages := make([]connector.Message, n)
	for i := range messages {
		messages[i].Data = []byte(strconv.Itoa(i))
	}
	return messages
}

func record(ctx context.Context, at beam.EventTime, m connector.Message) (int, error) {
	j := ctx.Value(jobKey{}).(*job)
	if j.hook != nil {
		if err := j.hook(ctx, string(m.Data)); err != nil {
			return 0, err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seen = append(j.seen, sighting{m, at})
	return 1, nil
}

func keyByNothing(m connector.Message) (string, connector.Message) { return "", m }

func recordWindow(ctx context.Context, w beam.Window, _ string, next func(*connector.Message) bool) (int, error) {
	j := ctx.Value(jobKey{}).(*job)
	if j.hook != nil {
		if err := j.hook(ctx, "window"); err != nil {
			return 0, err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for m := (connector.Message{}); next(&m); {
		j.windows[w.MaxTimestamp()]++
	}
	return 1, nil
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("want an error with %q, got %+v", part, err)
		}
	}
}
