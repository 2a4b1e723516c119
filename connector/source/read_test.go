package source_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestEveryBundleIsAckedWithTheLeastRoles(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(3000)...)
	j.LeastRoles()
	j.record(j.read(source.FlowControl(100, 0), source.StopWhenIdle(time.Millisecond)))
	j.mustRun()
	j.wantAllAckedOnce(3000)
	if got := len(j.sightings()); got != 3000 {
		t.Errorf("saw %d messages", got)
	}
}

func TestAMessageArrivesWhole(t *testing.T) {
	j := newJob(t, pubsubtest.DeadLetterPolicy("dead", 5))
	sent := connector.Message{Data: []byte{0xff, 0}, Attributes: map[string]string{"é": ""}, OrderingKey: "k"}
	j.Publish("orders", sent)
	j.record(j.read(source.StopAfter(1)))
	j.mustRun()
	got := j.sightings()[0]
	sent.DeliveryAttempt, sent.Subscription = 1, j.Subscription(j.sub)
	if diff := cmp.Diff(sent, got.Message, cmpopts.IgnoreFields(sent, "ID", "PublishTime", "EventTime")); diff != "" {
		t.Error(diff)
	}
	if got.ID == "" || got.PublishTime.IsZero() || !got.EventTime.Equal(got.PublishTime) || got.at.Milliseconds() != got.PublishTime.UnixMilli() {
		t.Errorf("got %+v", got)
	}
}

func TestAFailedBundleIsHandedBackAndNotAcked(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(10)...)
	j.hook = failOnce("0")
	j.record(j.read())
	wantError(t, j.run(), "a passing fault")
	if stats := j.Stats(j.sub); stats.Acked != 0 || stats.Nacked != 10 || stats.Outstanding != 0 {
		t.Errorf("got %+v", stats)
	}
}

func TestNothingIsAckedWhileItsBundleRuns(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(2)...)
	proceed := make(chan struct{})
	j.hook = func(context.Context, string) error { <-proceed; return nil }
	j.record(j.read())
	j.start()
	// An ack sent on receipt or on emit would have come before this extension.
	j.Eventually("the leases are extended", func() bool { return j.Stats(j.sub).Extended >= 2 })
	if stats := j.Stats(j.sub); stats.Acked != 0 {
		t.Errorf("got %+v", stats)
	}
	close(proceed)
	j.AwaitAcked(j.sub)
}

func TestStopAfterEmitsExactlyThatManyAndHandsBackTheRest(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(50)...)
	j.record(j.read(source.StopAfter(7)))
	j.mustRun()
	if stats := j.Stats(j.sub); len(j.sightings()) != 7 || stats.Acked != 7 || stats.Outstanding != 0 {
		t.Errorf("saw %d, and got %+v", len(j.sightings()), stats)
	}
}

func TestAStopDoesNotWaitForASlowDoFnToGetThroughItsBatch(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1000)...)
	slow := time.NewTicker(50 * time.Millisecond)
	defer slow.Stop()
	j.hook = func(context.Context, string) error { <-slow.C; return nil }
	j.record(j.read())
	stop := j.start()
	j.awaitSeen(1)
	stop()
	if stats := j.Stats(j.sub); stats.Acked != len(j.sightings()) || stats.Acked == 1000 || stats.Outstanding != 0 {
		t.Errorf("saw %d, and got %+v", len(j.sightings()), stats)
	}
}

func TestAKeyIsEmittedInOrderOverSeveralStreams(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered(), pubsubtest.ExactlyOnce())
	messages := numbered(3000)
	for i := range messages {
		messages[i].OrderingKey = strconv.Itoa(i % 7)
	}
	j.Publish("orders", messages...)
	j.record(j.read(source.Streams(3), source.FlowControl(300, 0), source.StopAfter(3000)))
	j.mustRun()
	j.wantAllAckedOnce(3000)
	last := map[string]int{}
	for _, s := range j.sightings() {
		n, _ := strconv.Atoi(string(s.Data))
		if n < last[s.OrderingKey] {
			t.Fatalf("%d came after %d", n, last[s.OrderingKey])
		}
		last[s.OrderingKey] = n
	}
	if opened := j.Stats(j.sub).StreamsOpened; opened != 3 {
		t.Errorf("%d streams were opened", opened)
	}
}

func TestSeveralSubscriptionsMakeOneCollection(t *testing.T) {
	j := newJob(t)
	if err := j.CreateSubscription("returns", "returns-sub"); err != nil {
		t.Fatal(err)
	}
	j.Publish("orders", pubsubtest.Text("a")...)
	j.Publish("returns", pubsubtest.Text("b")...)
	j.record(j.read(source.AlsoFrom(j.Subscription("returns-sub")), source.StopAfter(2)))
	j.mustRun()
	if got := slices.Sorted(slices.Values(j.texts())); !slices.Equal(got, []string{"a", "b"}) || j.Stats("returns-sub").Acked != 1 {
		t.Errorf("got %q, and %+v", got, j.Stats("returns-sub"))
	}
	j.wantAllAckedOnce(1)
}

func withID(text, id string) connector.Message {
	return connector.Message{Data: []byte(text), Attributes: map[string]string{"id": id}}
}

func TestAProducersRetryComesOutOnce(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", withID("a", "1"), withID("a", "1"), withID("b", "2"))
	j.Publish("orders", pubsubtest.Text("no id", "no id")...)
	j.record(j.read(source.IDAttribute("id"), source.StopWhenIdle(time.Millisecond)))
	j.mustRun()
	if got := j.texts(); !slices.Equal(got, []string{"a", "b", "no id", "no id"}) || metrics.Value(j.metrics.Duplicates) < 1 {
		t.Errorf("got %q", got)
	}
	j.wantAllAckedOnce(5)
}

func TestARedeliveryAfterAFailureIsNoDuplicate(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", withID("a", "1"), withID("a", "1"))
	j.hook = failOnce("a")
	j.record(j.read(source.IDAttribute("id"), source.StopWhenIdle(time.Millisecond)))
	j.mustRun(pipelines.Restarts(1))
	if got := j.texts(); !slices.Equal(got, []string{"a"}) || j.Stats(j.sub).Backlog != 0 {
		t.Errorf("got %q, and %+v", got, j.Stats(j.sub))
	}
}

func TestAnOutageIsNotIdleness(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(1)...)
	var healed atomic.Bool
	j.record(j.read(source.StopWhenIdle(time.Second)))
	j.hook = func(_ context.Context, text string) error {
		if text == "0" {
			silence := j.Silence()
			go func() {
				j.Eventually("the outage is noticed", func() bool {
					return slices.ContainsFunc(health.Outages(), func(o health.Outage) bool { return o.Resource == j.Subscription(j.sub) })
				})
				j.Publish("orders", pubsubtest.Text("after")...)
				healed.Store(true)
				silence.Heal()
			}()
		}
		return nil
	}
	j.mustRun()
	if !healed.Load() || !slices.Contains(j.texts(), "after") {
		t.Errorf("the job ended in the outage, having seen %q", j.texts())
	}
}

func TestAMissingSubscriptionIsNamedAndNotRetried(t *testing.T) {
	j := newJob(t)
	j.record(source.Read(j.scope, j.Subscription("absent"), source.Connect(j.Connection())))
	wantError(t, j.run(pipelines.Restarts(-1)), j.Subscription("absent"), "does not exist")
}
