package sink_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function3x0(emitInput)
	register.Function5x0(observe)
	register.Emitter1[connector.Message]()
}

// job is a bounded pipeline on Prism, with a broker that has the topics "out"
// and "dead" and a subscription to each.
type job struct {
	*pubsubtest.Kit
	t        *testing.T
	pipeline *beam.Pipeline
	scope    beam.Scope
	budget   time.Duration
	input    []connector.Message

	mu   sync.Mutex
	seen []sighting
}

type sighting struct {
	element any
	window  string
	time    beam.EventTime
}

type jobKey struct{}

func newJob(t *testing.T, options ...pubsubtest.Option) *job {
	options = append(options, pubsubtest.Subscription("out", "out-sub", pubsubtest.Ordered()), pubsubtest.Topic("dead", "dead-sub"))
	return newJobOn(t, pubsubtest.New(t, options...))
}

func newJobOn(t *testing.T, kit *pubsubtest.Kit) *job {
	j := &job{Kit: kit, t: t, budget: time.Minute}
	j.pipeline, j.scope = beam.NewPipelineWithRoot()
	return j
}

// messages returns a PCollection that one bundle emits, in order.
func (j *job) messages(messages ...connector.Message) beam.PCollection {
	j.input = messages
	return beam.ParDo(j.scope, emitInput, beam.Impulse(j.scope))
}

func emitInput(ctx context.Context, _ []byte, emit func(connector.Message)) {
	for _, m := range ctx.Value(jobKey{}).(*job).input {
		emit(m)
	}
}

func (j *job) write(col beam.PCollection, options ...sink.Option) sink.Result {
	return sink.Write(j.scope, j.Topic("out"), col, append([]sink.Option{sink.Connect(j.Connection())}, options...)...)
}

// watch records the elements of col in j.seen.
func (j *job) watch(col beam.PCollection) { beam.ParDo(j.scope, observe, col) }

func observe(ctx context.Context, w beam.Window, at beam.EventTime, element beam.T, _ func([]byte)) {
	j := ctx.Value(jobKey{}).(*job)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seen = append(j.seen, sighting{element, fmt.Sprint(w), at})
}

// start submits the pipeline. Wait returns its short error once its publishers are closed.
func (j *job) start() (workers *worker.Job, wait func() error) {
	j.t.Helper()
	server, err := jobservice.Prism()
	if err != nil {
		j.t.Fatal(err)
	}
	workers = worker.NewJob(j.budget)
	running, err := server.Submit(workers.Attach(context.WithValue(j.t.Context(), jobKey{}, j)), j.pipeline, jobservice.Options{})
	if err != nil {
		j.t.Fatal(err)
	}
	return workers, func() error {
		err := running.Wait()
		if err != nil {
			if short := worker.FailureIn(err.Error()); short != nil {
				err = short
			}
		}
		return errors.Join(err, workers.Close())
	}
}

// meetBroker has the broker answer once, so that on a slow machine a short
// delivery timeout is not taken for a wrong address.
func (j *job) meetBroker() {
	j.t.Helper()
	empty := newJobOn(j.t, j.Kit)
	empty.write(empty.messages())
	empty.mustRun()
}

func (j *job) run() error {
	j.t.Helper()
	_, wait := j.start()
	return wait()
}

func (j *job) mustRun() {
	j.t.Helper()
	if err := j.run(); err != nil {
		j.t.Fatal(err)
	}
}

func (j *job) mustFail(permanent bool, parts ...string) {
	j.t.Helper()
	err := j.run()
	if err == nil {
		j.t.Fatal("the job succeeded")
	}
	if errs.IsPermanent(err) != permanent {
		j.t.Errorf("permanent is not %v: %v", permanent, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			j.t.Errorf("no %q in: %v", part, err)
		}
	}
}

// expect checks all that a subscription holds, in any order.
func (j *job) expect(subscription string, payloads ...string) []connector.Message {
	j.t.Helper()
	messages := append(j.Await(subscription, len(payloads)), j.Drain(subscription)...)
	got := pubsubtest.Payloads(messages)
	slices.Sort(got)
	if want := slices.Sorted(slices.Values(payloads)); !slices.Equal(got, want) {
		j.t.Fatalf("%s has %d messages, %.20q; want %d, %.20q", subscription, len(got), got[:min(len(got), 10)], len(want), want[:min(len(want), 10)])
	}
	return messages
}

func numbered(n int) []connector.Message {
	messages := make([]connector.Message, n)
	for i := range messages {
		messages[i].Data = fmt.Appendf(nil, "%05d", i)
	}
	return messages
}

func isBad(m connector.Message) bool { return m.Attributes["bad"] != "" }

func markBad(m *connector.Message) { m.Attributes = map[string]string{"bad": "yes"} }
