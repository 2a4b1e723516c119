package process_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function1x2(keyByNothing)
	register.Function3x1(countWindow)
	register.Iter1[string]()
	beam.RegisterType(reflect.TypeFor[pairFn]())
	register.Emitter1[connector.Message]()
}

func keyByNothing(text string) (string, string) { return "", text }

func countWindow(w beam.Window, _ string, next func(*string) bool) string {
	n := 0
	for text := ""; next(&text); {
		n++
	}
	return fmt.Sprintf("%d until %d", n, w.MaxTimestamp().Milliseconds()+1)
}

// pairFn merges each two messages of a bundle into the second.
type pairFn struct{ first []byte }

func (fn *pairFn) ProcessElement(m connector.Message, emit func(connector.Message)) {
	if fn.first == nil {
		fn.first = m.Data
		return
	}
	m.Data, fn.first = slices.Concat(fn.first, m.Data), nil
	emit(m)
}

var called = beam.NewCounter("test", "called")

func TestCallsRunAtOnceUpToTheConcurrency(t *testing.T) {
	for _, shuffled := range []bool{false, true} {
		t.Run(fmt.Sprint("shuffled ", shuffled), func(t *testing.T) {
			j := newJob(t)
			j.Publish("input", keyed("a key orders nothing on this subscription", numbers(500)...)...)
			messages := j.read(source.StopAfter(500))
			if shuffled {
				messages = beam.Reshuffle(j.scope, messages)
			}
			var running atomic.Int32
			full := make(chan struct{})
			fill := sync.OnceFunc(func() { close(full) })
			j.relay(messages, func(ctx context.Context, _ string) error {
				called.Inc(ctx, 1) // Beam's counters are not safe for concurrent use.
				defer running.Add(-1)
				if n := running.Add(1); n == 40 {
					fill()
				} else if n > 40 {
					t.Errorf("%d calls at once", n)
				}
				return block(ctx, full)
			}, process.Concurrency(40))
			j.mustRun()
			j.want("out-sub", numbers(500)...)
			j.want("in-sub")
		})
	}
}

func TestASlowCallHoldsUpOnlyItsOwnMessage(t *testing.T) {
	j := newJob(t)
	release := make(chan struct{})
	passOn := func(_ context.Context, m connector.Message) (connector.Message, error) { return m, nil }
	messages, _ := process.Map(j.scope, passOn, j.read(source.FlowControl(100, 0)))
	j.relay(messages, func(ctx context.Context, text string) error {
		if text == "slow" {
			return block(ctx, release)
		}
		return nil
	})
	defer j.mustStop(j.start())
	j.Publish("input", pubsubtest.Text(append([]string{"slow"}, numbers(1000)...)...)...)
	j.awaitBacklog(1)
	j.want("out-sub", numbers(1000)...)
	if stats := j.Stats("in-sub"); stats.Backlog != 1 {
		t.Errorf("the slow message was acked before it came out: %+v", stats)
	}
	close(release)
	j.awaitBacklog(0)
	j.want("out-sub", "slow")
}

func TestAWindowWaitsForItsSlowCall(t *testing.T) {
	j := newJob(t)
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	release := make(chan struct{})
	var others atomic.Int32
	messages := beam.WindowInto(j.scope, window.NewFixedWindows(time.Second), j.read())
	texts, _ := process.Map(j.scope, func(ctx context.Context, m connector.Message) (string, error) {
		if string(m.Data) == "slow" {
			return "slow", block(ctx, release)
		}
		others.Add(1)
		return "quick", nil
	}, messages, process.Timeout(time.Hour))
	rows := beam.ParDo(j.scope, countWindow, beam.GroupByKey(j.scope, beam.ParDo(j.scope, keyByNothing, texts)))
	sink.Write(j.scope, j.Topic("out"), rows, sink.Connect(j.Connection()))
	j.PublishAt("input", start, pubsubtest.Text("a")...)
	j.PublishAt("input", start.Add(time.Second), pubsubtest.Text("b", "slow", "c")...)
	j.PublishAt("input", start.Add(time.Minute), pubsubtest.Text("d")...)
	defer j.mustStop(j.start())

	// The first window closes, so the second would too if nothing held it open.
	row := func(n int, end time.Duration) string {
		return fmt.Sprintf("%d until %d", n, start.Add(end).UnixMilli())
	}
	j.Eventually("the first window is acked", func() bool {
		j.PublishAt("input", start.Add(2*time.Minute), pubsubtest.Text("later")...)
		return j.Stats("in-sub").Acked > 0
	})
	j.want("out-sub", row(1, time.Second))
	close(release)
	if got := pubsubtest.Payloads(j.Await("out-sub", 2)); !slices.Contains(got, row(3, 2*time.Second)) {
		t.Errorf("got %q, want %q among them", got, row(3, 2*time.Second))
	}
}

func TestEachKindOfFaultCostsItsOwnMessage(t *testing.T) {
	j := newJob(t)
	sent := pubsubtest.Text(append([]string{"error", "panic", "hang", "permanent", "nil", "skip", "flaky"}, numbers(50)...)...)
	for i := range sent {
		sent[i].SetAttribute("a", "b")
	}
	j.Publish("input", sent...)
	var flaked atomic.Bool
	values, failures := process.Map(j.scope, func(ctx context.Context, m connector.Message) (*connector.Message, error) {
		text := string(m.Data)
		clear(m.Data)
		clear(m.Attributes)
		switch {
		case text == "error", text == "flaky" && !flaked.Swap(true):
			return nil, errors.New("no")
		case text == "panic":
			panic("boom")
		case text == "hang":
			return nil, block(ctx, nil)
		case text == "permanent":
			return nil, process.Permanent(errors.New("never"))
		case text == "nil":
			return nil, nil
		case text == "skip":
			return nil, process.ErrSkip
		}
		return &connector.Message{ID: text}, nil
	}, j.read(source.StopAfter(len(sent))), process.Timeout(50*time.Millisecond), process.Retries(1, time.Millisecond))
	sink.Write(j.scope, j.Topic("out"), values, sink.EncodeJSON(), sink.Connect(j.Connection()))
	sink.WriteDeadLetters(j.scope, j.Topic("dead"), failures, sink.Connect(j.Connection()))
	j.mustRun()

	want := map[string]string{"error": ": no", "panic": "panic: boom", "hang": "deadline", "permanent": "never", "nil": "ErrSkip"}
	records := j.Drain("dead-sub")
	for _, m := range records {
		r, err := deadletter.Decode(m)
		cause, expected := want[string(r.Message.Data)]
		if err != nil || !expected || !strings.Contains(r.Detail, cause) || r.Reason != connector.Unprocessable ||
			r.Message.Attributes["a"] != "b" || r.Message.Subscription != j.Subscription("in-sub") {
			t.Errorf("got %+v, %v", r, err)
		}
	}
	if out, stats := len(j.Drain("out-sub")), j.Stats("in-sub"); len(records) != len(want) || out != 51 || stats.Backlog != 0 {
		t.Errorf("%d dead letters and %d results: %+v", len(records), out, stats)
	}
}

func TestAFailureWithNoPlaceFailsTheJob(t *testing.T) {
	j := newJob(t)
	j.Publish("input", pubsubtest.Text("bad")...)
	process.Map(j.scope, func(context.Context, connector.Message) (int, error) {
		// The failure then comes out at the end of a turn, and not during an element.
		j.Eventually("the lease is extended", func() bool { return j.Calls(pubsubtest.ModifyAckDeadline) > 0 })
		return 0, process.Permanent(errors.New("never"))
	}, j.read())
	err := j.run()
	wantError(t, err, "failed on message", "never", "sink.WriteDeadLetters")
	if !errors.Is(err, pipelines.ErrPermanent) {
		t.Errorf("the job would be restarted after %v", err)
	}
	j.want("in-sub", "bad")
}

func TestOnGooglesEmulatorOnlyPoisonIsDeadLettered(t *testing.T) {
	t.Parallel()
	j := newJobOn(t, pubsubtest.Emulator(), pubsubtest.Subscription("input", "in-sub", pubsubtest.DeadLetterPolicy("dead", 5)))
	var healthy, poison []string
	for i, text := range numbers(520) {
		if i%26 == 25 {
			poison = append(poison, text)
		} else {
			healthy = append(healthy, text)
		}
	}
	j.Publish("input", pubsubtest.Text(numbers(520)...)...)
	j.relay(j.read(), func(_ context.Context, text string) error {
		if slices.Contains(poison, text) {
			return errors.New("poison")
		}
		return nil
	}, process.Retries(2, 100*time.Millisecond))
	stop := j.start()
	j.AwaitAcked("in-sub")
	j.mustStop(stop)
	j.want("out-sub", healthy...)
	var dead []string
	for _, m := range j.Drain("dead-sub") {
		r, _ := deadletter.Decode(m) // One that the service moved is no record, and comes out empty.
		dead = append(dead, string(r.Message.Data))
	}
	if slices.Sort(dead); !slices.Equal(dead, slices.Sorted(slices.Values(poison))) {
		t.Errorf("dead letters: %q", dead)
	}
}

// Package calls has the outage of a whole minute, on a fake clock.
func TestAnOutageKeepsItsMessagesAndUsesNoDeliveryAttempt(t *testing.T) {
	j := newJob(t, pubsubtest.DeadLetterPolicy("dead", 5))
	j.Publish("input", pubsubtest.Text(numbers(100)...)...)
	var failedCalls atomic.Int32
	j.relay(j.read(source.StopAfter(100)), func(context.Context, string) error {
		// Enough for every message to use up its retries.
		if failedCalls.Add(1) <= 108 {
			return errors.New("down")
		}
		return nil
	}, process.Retries(0, time.Millisecond))
	j.mustRun()
	j.want("dead-sub")
	j.want("out-sub", numbers(100)...)
	if stats := j.Stats("in-sub"); stats.Redelivered > 0 {
		t.Errorf("got %+v", stats)
	}
}

// greeter has configuration, and counts how often it is set up and closed.
type greeter struct {
	Greeting string
	ready    bool
}

var greetersSetUp, greetersClosed atomic.Int32

func (g *greeter) Setup(context.Context) error { greetersSetUp.Add(1); g.ready = true; return nil }
func (g *greeter) Close() error                { greetersClosed.Add(1); return nil }

func (g *greeter) Call(_ context.Context, m connector.Message) (string, error) {
	return g.Greeting + string(m.Data) + strconv.FormatBool(g.ready), nil
}

func TestACallerIsSetUpAndClosedOnceAWorker(t *testing.T) {
	j := newJob(t)
	var caller process.Caller[string] = &greeter{Greeting: "hello "}
	j.write(process.MapWith(j.scope, caller, j.read()))
	setUp, closed := greetersSetUp.Load(), greetersClosed.Load()
	stop := j.start()
	for _, text := range numbers(3) { // Each in a bundle of its own.
		j.Publish("input", pubsubtest.Text(text)...)
		j.AwaitAcked("in-sub")
	}
	j.mustStop(stop)
	j.want("out-sub", "hello 0true", "hello 1true", "hello 2true")
	if setUp, closed = greetersSetUp.Load()-setUp, greetersClosed.Load()-closed; setUp != 1 || closed != 1 {
		t.Errorf("set up %d times, and closed %d", setUp, closed)
	}
}

func TestWrongArgumentsAreNamed(t *testing.T) {
	s := beam.NewPipeline().Root()
	messages := beam.Create(s, connector.Message{})
	fn := new(greeter).Call
	with := func(o process.Option) func() { return func() { process.Map(s, fn, messages, o) } }
	for want, build := range map[string]func(){
		"process.Map: Concurrency: 0 must be from 1": with(process.Concurrency(0)),
		"Timeout: -1s":         with(process.Timeout(-time.Second)),
		"Retries: 0s":          with(process.Retries(1, 0)),
		"Rate: NaN":            with(process.Rate(math.NaN())),
		"zero value":           with(process.Option{}),
		"the function is nil":  func() { process.Map[int, connector.Message](s, nil, messages) },
		"not connector.Messag": func() { process.Map(s, fn, beam.Impulse(s)) },
		"make one value":       func() { process.Map(s, fn, beam.ParDo(s, keyByText, messages)) },
		"for process.MapBatch": with(process.BatchSize(2)),
		"ready of *process_te": func() { process.MapWith(s, &greeter{ready: true}, messages) },
		"not nil":              func() { process.MapWith(s, (*greeter)(nil), messages) },
		"has no name": func() {
			process.Map(s, func(context.Context, connector.Message) (map[string]int, error) { return nil, nil }, messages)
		},
	} {
		func() {
			defer func() { wantError(t, fmt.Errorf("%v", recover()), want) }()
			build()
		}()
	}
}
