package source_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function3x1(emitAndRecord)
	register.Function2x2(overwriteAndRecord)
	register.Function1x2(keyByLastDigit)
	register.Function3x1(refuseSeven)
	beam.RegisterType(reflect.TypeFor[connectedFn]())
	beam.RegisterType(reflect.TypeFor[writeAtEndFn]())
}

func emitAndRecord(ctx context.Context, m connector.Message, emit func(connector.Message)) error {
	emit(m)
	_, err := record(ctx, 0, m)
	return err
}

func overwriteAndRecord(ctx context.Context, m connector.Message) (connector.Message, error) {
	defer clear(m.Data)
	_, err := record(ctx, 0, connector.Message{Data: slices.Clone(m.Data)})
	return m, err
}

func (j *job) deadTexts() (texts []string) {
	for _, m := range j.Drain("dead-sub") {
		letter, err := sink.DecodeDeadLetter(m)
		if err != nil {
			j.t.Fatal(err)
		}
		texts = append(texts, string(letter.Message.Data))
	}
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

func TestBadMessagesLeaveTheWindowsRight(t *testing.T) {
	for name, c := range map[string]struct {
		step            any
		restarts, total int
	}{
		"an error": {recordAndPass, 0, 1000},
		"a panic":  {recordAndPass, 0, 1000},
		// A retry within the bundle would count these twice, or get what the step has changed.
		"after an output": {emitAndRecord, 1, 200},
		"after a change":  {overwriteAndRecord, 1, 200},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.PublishAt("orders", time.Now().Add(-time.Hour), numbered(c.total)...)
			poison := j.poisonEvery(200, c.total)
			always, once := j.hook, failOnce("7")
			j.hook = func(ctx context.Context, text string) error {
				err := errors.Join(always(ctx, text), once(ctx, text))
				if err != nil && name == "a panic" {
					panic(err)
				}
				return err
			}
			j.countInto(seconds, beam.ParDo(j.scope, c.step, j.read(j.deadLetterTopic())))
			j.start(pipelines.Restarts(c.restarts))
			j.AwaitAcked(j.sub)
			healthy := c.total - len(poison)
			if dead := j.deadTexts(); !slices.Equal(dead, poison) || j.inWindows() != healthy || !slices.Contains(j.texts(), "7") {
				t.Errorf("dead letters: %q; %d in windows, want %d", dead, j.inWindows(), healthy)
			}
		})
	}
}

// Beam joins such a step to the runner in another way.
func TestAStepJustBeforeAShuffleIsRetried(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(20)...)
	poison := j.poisonEvery(10, 20)
	beam.ParDo(j.scope, keyByNothing, beam.Reshuffle(j.scope, beam.ParDo(j.scope, recordAndPass, j.read(j.deadLetterTopic()))))
	j.start(pipelines.Restarts(0))
	j.AwaitAcked(j.sub)
	if dead := j.deadTexts(); !slices.Equal(dead, poison) || len(j.texts()) != 18 {
		t.Errorf("dead letters: %q; passed: %q", dead, j.texts())
	}
}

// connectedFn has a connection that breaks at its first element, once in a process.
type connectedFn struct{ broken bool }

var connectionBroke atomic.Bool

func (fn *connectedFn) Setup() { fn.broken = false }

func (fn *connectedFn) ProcessElement(ctx context.Context, m connector.Message) (int, error) {
	if fn.broken = fn.broken || !connectionBroke.Swap(true); fn.broken {
		return 0, errors.New("the connection is closed")
	}
	return record(ctx, 0, m)
}

func TestAStepWhoseConnectionBreaksIsSetUpAgain(t *testing.T) {
	j := newJob(t)
	connectionBroke.Store(false)
	j.Publish("orders", numbered(3)...)
	beam.ParDo(j.scope, &connectedFn{}, j.read(j.deadLetterTopic()))
	j.start()
	j.AwaitAcked(j.sub)
	if dead := j.deadTexts(); len(dead) > 0 || len(j.distinctTexts()) != 3 {
		t.Errorf("dead letters: %q; passed: %q", dead, j.distinctTexts())
	}
}

// writeAtEndFn writes a bundle's messages at its end.
type writeAtEndFn struct{ texts []string }

func (fn *writeAtEndFn) ProcessElement(m connector.Message) {
	fn.texts = append(fn.texts, string(m.Data))
}

func (fn *writeAtEndFn) FinishBundle() error {
	if slices.Contains(fn.texts, "1") {
		return errors.New("a row was refused")
	}
	return nil
}

func TestAFailureAtABundlesEndPointsToMapBatch(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(3)...)
	beam.ParDo0(j.scope, &writeAtEndFn{}, j.read(j.deadLetterTopic()))
	wantError(t, j.run(), "source_test.writeAtEndFn failed: a row was refused", "FinishBundle", "process.MapBatch")
}

func keyByLastDigit(m connector.Message) (string, connector.Message) {
	return string(m.Data[len(m.Data)-1:]), m
}

func refuseSeven(ctx context.Context, key string, _ func(*connector.Message) bool) error {
	if key != "7" {
		return nil
	}
	return ctx.Value(jobKey{}).(*job).hook(ctx, key)
}

func TestABadRowUsesUpNoOtherMessagesAttempts(t *testing.T) {
	j := newJob(t)
	j.Kit = pubsubtest.New(t, pubsubtest.Topic("dead", "dead-sub"), pubsubtest.Subscription("orders", j.sub, pubsubtest.DeadLetterPolicy("dead", 5)))
	j.PublishAt("orders", time.Date(2024, 5, 1, 9, 0, 30, 0, time.UTC), numbered(400)...)
	j.Publish("orders", numbered(1)...) // It closes their window at once.
	var failures atomic.Int32
	var mended atomic.Bool
	j.hook = func(context.Context, string) error {
		if failures.Add(1); mended.Load() {
			return nil
		}
		return errors.New("a constraint refuses it")
	}
	beam.ParDo0(j.scope, refuseSeven, beam.GroupByKey(j.scope, beam.ParDo(j.scope, keyByLastDigit, beam.WindowInto(j.scope, minutes, j.read()))))
	state := pipelines.StateDir(t.TempDir())
	wantError(t, j.run(pipelines.Restarts(1), state), "source_test.refuseSeven failed: a constraint refuses it", `key "7"`, "2024-05-01T09:00:00Z", "process.Map")

	// A supervisor starts it again. Were it to give up now, and once more, the policy would take all.
	j.start(pipelines.Restarts(1), state)
	j.Eventually("it stays, and is not ready", func() bool {
		answer := httptest.NewRecorder()
		monitoring.Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/readyz", nil))
		return failures.Load() >= 5 && answer.Code == http.StatusServiceUnavailable
	})
	mended.Store(true)
	j.Eventually("the window is acked", func() bool { return j.Stats(j.sub).Acked >= 400 })
	if dead := j.Drain("dead-sub"); len(dead) > 0 {
		t.Errorf("%d messages went to the policy's topic", len(dead))
	}
}
