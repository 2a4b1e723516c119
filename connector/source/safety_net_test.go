package source_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// poisonEvery fails every nth of the numbered messages, and returns those of the first total.
func (j *job) poisonEvery(n, total int) (poison []string) {
	for i := n - 1; i < total; i += n {
		poison = append(poison, strconv.Itoa(i))
	}
	j.hook = func(_ context.Context, text string) error {
		if slices.Contains(poison, text) {
			return errors.New("poison")
		}
		return nil
	}
	return slices.Sorted(slices.Values(poison))
}

func (j *job) distinctTexts() []string {
	return slices.Compact(slices.Sorted(slices.Values(j.texts())))
}

func (j *job) deadLetterTopic() source.Option {
	if err := j.CreateSubscription("dead", "dead-sub"); err != nil {
		j.t.Fatal(err)
	}
	return source.DeadLetterTopic(j.Topic("dead"))
}

func TestWithNoPlaceForItAPoisonMessageIsNamed(t *testing.T) {
	for name, fail := range map[string]func() error{"error": func() error { return errors.New("poison") }, "panic": func() error { panic("poison") }} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Publish("orders", numbered(5)...)
			var id atomic.Value
			j.hook = func(_ context.Context, text string) error {
				if text == "3" {
					return fail()
				}
				return nil
			}
			j.record(j.read())
			err := j.run(pipelines.Restarts(2))
			for _, m := range j.Drain(j.sub) {
				if string(m.Data) == "3" {
					id.Store(m.ID)
				}
			}
			wantError(t, err, "source_test.record failed", "poison", "on message "+strconv.Quote(id.Load().(string)), "source.DeadLetterTopic")
		})
	}
}

func TestAPoisonMessageGoesToTheReadsDeadLetterTopic(t *testing.T) {
	same := func(_ context.Context, m connector.Message) (connector.Message, error) { return m, nil }
	for _, name := range []string{"plain", "ordered", "after-a-call"} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, when(name == "ordered", []pubsubtest.SubscriptionOption{pubsubtest.Ordered()}, nil)...)
			messages := numbered(50)
			for i := range messages {
				messages[i].OrderingKey = when(name == "ordered", "k", "")
			}
			j.Publish("orders", messages...)
			poison, read := j.poisonEvery(20, 50), j.read(j.deadLetterTopic())
			if name == "after-a-call" {
				read, _ = process.Map(j.scope, same, read)
			}
			j.record(read)
			j.start(pipelines.Restarts(when(name == "ordered", 1, 0))) // Only an ordered key needs restarts.
			j.AwaitAcked(j.sub)
			var dead []string
			for _, m := range j.Drain("dead-sub") {
				record, err := deadletter.Decode(m)
				if err != nil || record.Reason != connector.Unprocessable || record.Detail != "source_test.record failed: poison" {
					t.Errorf("got %+v, %v", record, err)
				}
				dead = append(dead, string(record.Message.Data))
			}
			if slices.Sort(dead); !slices.Equal(dead, poison) || len(j.distinctTexts()) != 48 {
				t.Errorf("dead letters: %q; passed: %q", dead, j.distinctTexts())
			}
			for next, texts := 0, j.texts(); name == "ordered" && len(texts) > 0; texts = texts[1:] {
				if n, _ := strconv.Atoi(texts[0]); n > next && !slices.Contains(poison, strconv.Itoa(next)) {
					t.Fatalf("%d overtook %d", n, next)
				} else {
					next = max(next, n+1)
				}
			}
		})
	}
}

// scribble changes what the source emitted, as a DoFn may. A restart must start from the original.
func scribble(m connector.Message) (connector.Message, error) {
	if m.Attributes["scribbled"] != "" {
		return m, errors.New("it was given its own change")
	}
	m.SetAttribute("scribbled", "yes")
	return m, nil
}

func init() { beam.RegisterFunction(scribble) }

func TestOnlyPoisonUsesUpADeadLetterPolicy(t *testing.T) {
	for name, server := range map[string][]pubsubtest.Option{"emulator": {pubsubtest.Emulator()}, "window": nil} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Kit = pubsubtest.New(t, append(server, pubsubtest.Topic("dead", "dead-sub"), pubsubtest.Subscription("orders", j.sub, pubsubtest.DeadLetterPolicy("dead", 5)))...)
			j.Timeout = 3 * time.Minute
			messages := numbered(520)
			for i := range messages {
				messages[i].SetAttribute("has", "attributes")
			}
			j.Publish("orders", slices.Concat(messages[260:], messages[:260], numbered(1))...)
			poison, passed := j.poisonEvery(26, 520), beam.ParDo(j.scope, recordAndPass, beam.ParDo(j.scope, scribble, j.read()))
			if name == "window" {
				j.countInto(seconds, passed)
			}
			stop := j.start(pipelines.Restarts(0))
			dead := pubsubtest.Payloads(j.Await("dead-sub", 20))
			j.Eventually("the healthy are acked", func() bool { return j.Stats(j.sub).Acked >= 501 })
			stop()
			dead = append(dead, pubsubtest.Payloads(j.Drain("dead-sub"))...)
			if slices.Sort(dead); !slices.Equal(dead, poison) || len(j.distinctTexts()) != 500 || name == "window" && j.inWindows() != 501 {
				t.Errorf("dead letters: %q; %d passed, %d in windows", dead, len(j.distinctTexts()), j.inWindows())
			}
		})
	}
}

func TestAnOutageOfAStepDeadLettersNothing(t *testing.T) {
	for name, n := range map[string]int{"backlog": 200, "few": 10} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, pubsubtest.DeadLetterPolicy("policy", 5))
			j.Publish("orders", numbered(n)...)
			var failures atomic.Int32
			j.hook = func(context.Context, string) error {
				if int(failures.Add(1)) <= max(n+10, 55) { // Far more than the retries or the attempts that are allowed.
					return errors.New("down")
				}
				return nil
			}
			j.record(j.read(j.deadLetterTopic()))
			j.start(pipelines.Restarts(0))
			j.AwaitAcked(j.sub)
			if stats := j.Stats(j.sub); len(j.distinctTexts()) != n {
				t.Errorf("%d of %d passed: %+v", len(j.distinctTexts()), n, stats)
			}
		})
	}
}
