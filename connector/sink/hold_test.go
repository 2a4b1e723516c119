package sink_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
	"github.com/beampubsub/beampubsub/residue"
)

// newRelay returns a job whose sink is fused with a read of "in-sub".
func newRelay(t *testing.T, options ...sink.Option) (*job, sink.Result) {
	t.Parallel()
	j := newJob(t, pubsubtest.Topic("input", "in-sub"))
	messages := source.Read(j.scope, j.Subscription("in-sub"), source.Connect(j.Connection()))
	j.watch(messages)
	return j, j.write(messages, options...)
}

// launch runs the pipeline with no restarts. Wait returns its error, and stop cancels it first.
func (j *job) launch() (wait, stop func() error) {
	ctx, cancel := context.WithCancel(context.WithValue(j.t.Context(), jobKey{}, j))
	done := make(chan error, 1)
	go func() { done <- pipelines.Run(ctx, j.pipeline, pipelines.Restarts(0)) }()
	wait = sync.OnceValue(func() error { return <-done })
	stop = func() error { cancel(); return wait() }
	j.t.Cleanup(func() { _ = stop() })
	return wait, stop
}

func (j *job) countSeen() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.seen)
}

// sendInTurns has each message read by a later bundle than the last, if the sink lets bundles end.
func (j *job) sendInTurns(messages ...connector.Message) {
	for _, m := range messages {
		extended, seen := j.Stats("in-sub").Extended, j.countSeen()
		j.Publish("input", m)
		j.Eventually("its turn to be over", func() bool { return j.countSeen() > seen && j.Stats("in-sub").Extended > extended })
	}
}

func TestABundleLeavesItsPublishesToAHoldThatAStopAwaits(t *testing.T) {
	j, _ := newRelay(t)
	hang := j.Hang(pubsubtest.Publish, pubsubtest.On("out"))
	_, stop := j.launch()
	j.sendInTurns(pubsubtest.Text("1", "2", "3")...)
	if stats := j.Stats("in-sub"); stats.Acked > 0 {
		t.Fatalf("acked before it was published: %+v", stats)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	j.Eventually("the read to stop", func() bool { return j.Stats("in-sub").OpenStreams == 0 })
	extended := j.Stats("in-sub").Extended
	j.Eventually("the stop to wait so long that it extends a lease", func() bool { return j.Stats("in-sub").Extended > extended || len(stopped) > 0 })
	hang.Heal()
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	if stats := j.Stats("in-sub"); stats.Acked != 3 || len(j.Drain("out-sub")) != 3 {
		t.Errorf("want all published and acked, got %+v", stats)
	}
}

func TestABundleWaitsIfAnOutputIsRead(t *testing.T) {
	for name, output := range map[string]func(sink.Result) beam.PCollection{"Done": sink.Result.Done, "Published": sink.Result.Published, "Failed": sink.Result.Failed} {
		t.Run(name, func(t *testing.T) {
			j, result := newRelay(t)
			j.watch(output(result))
			hang := j.Hang(pubsubtest.Publish, pubsubtest.On("out"))
			j.launch()
			j.sendInTurns(pubsubtest.Text("1")...)
			j.Publish("input", pubsubtest.Text("2")...)
			j.Eventually("the second to wait", func() bool { return j.Stats("in-sub").Extended >= 2 })
			if n := j.countSeen(); n != 1 {
				t.Errorf("%d were read behind a bundle that should have waited", n)
			}
			hang.Heal()
			j.AwaitAcked("in-sub")
		})
	}
}

func TestAPublishThatFailsAfterItsBundleFailsTheJobAndIsNotOvertaken(t *testing.T) {
	j, _ := newRelay(t)
	wait, _ := j.launch()
	j.Publish("input", connector.Message{Data: []byte("0"), OrderingKey: "k"})
	j.AwaitAcked("in-sub")
	hang := j.Hang(pubsubtest.Publish, pubsubtest.On("out"))
	j.Refuse(pubsubtest.Publish, codes.PermissionDenied, pubsubtest.On("out"), pubsubtest.Times(1))
	j.sendInTurns(connector.Message{Data: []byte("1"), OrderingKey: "k"}, connector.Message{Data: []byte("2"), OrderingKey: "k"})
	hang.Heal()
	if err := wait(); err == nil || !strings.Contains(err.Error(), "permission") {
		t.Errorf("got %v", err)
	}
	if stats, out := j.Stats("in-sub"), pubsubtest.Payloads(j.Drain("out-sub")); stats.Backlog != 2 || stats.Outstanding != 0 || !slices.Equal(out, []string{"0"}) {
		t.Errorf("published %q, with %+v; want both handed back", out, stats)
	}
}

func TestAHoldLastsUntilItsDeadLetterIsPublished(t *testing.T) {
	j, _ := newRelay(t, sink.DeadLetterTopic(new(pubsubtest.Server).Topic("dead")))
	j.launch()
	j.Publish("input", pubsubtest.Text("good")...)
	j.AwaitAcked("in-sub")
	j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.On("out"))
	hang := j.Hang(pubsubtest.Publish, pubsubtest.On("dead"))
	j.sendInTurns(pubsubtest.Text("bad", "worse")...)
	if stats := j.Stats("in-sub"); stats.Acked != 1 {
		t.Fatalf("acked before its dead letter: %+v", stats)
	}
	hang.Heal()
	j.AwaitAcked("in-sub")
	if n := len(j.Drain("dead-sub")); n != 2 {
		t.Errorf("got %d dead letters", n)
	}
}

// Not parallel, since the residue's counts are the process's.
func TestAnOutageThatFailsManyBundlesIsOneFailureAndLeavesNoResidue(t *testing.T) {
	j := newJob(t, pubsubtest.Topic("input", "in-sub"))
	messages := source.Read(j.scope, j.Subscription("in-sub"), source.Connect(j.Connection()))
	j.watch(messages)
	j.write(messages, sink.DeliveryTimeout(3*time.Second))
	before := residue.Snapshot()
	j.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On("out"))
	wait, _ := j.launch()
	j.sendInTurns(pubsubtest.Text("1", "2", "3")...)
	if err := wait(); err == nil || !strings.Contains(err.Error(), "did not take a message") || !slices.Equal(residue.Snapshot(), before) {
		t.Errorf("got %v, and the residue %v after %v", err, residue.Snapshot(), before)
	}
}

func TestAPublishThatNeverSucceedsUsesUpTheRestartsWhileOthersDo(t *testing.T) {
	t.Parallel()
	j := newJob(t, pubsubtest.Topic("input", "in-sub"))
	// Each message is a bundle, and goes to the topic that it names.
	messages := source.Read(j.scope, j.Subscription("in-sub"), source.Connect(j.Connection()), source.FlowControl(3, 0))
	j.write(beam.ParDo(j.scope, toNamedTopic, messages), sink.DeliveryTimeout(time.Second))
	j.Refuse(pubsubtest.Publish, codes.Unavailable, pubsubtest.On("dead"))
	j.Publish("input", pubsubtest.Text(j.Topic("dead"))...)
	done := make(chan error, 1)
	go func() { done <- pipelines.Run(t.Context(), j.pipeline, pipelines.Restarts(1)) }()
	j.Eventually("the job to give up", func() bool {
		if j.Stats("in-sub").Outstanding == 1 {
			j.Publish("input", pubsubtest.Text(j.Topic("out"))...)
		}
		return len(done) > 0
	})
	if err := <-done; err == nil || j.Stats("in-sub").Acked == 0 {
		t.Errorf("got %v and %+v", err, j.Stats("in-sub"))
	}
}

func init() { register.Function1x1(toNamedTopic) }

func toNamedTopic(m connector.Message) connector.Message {
	m.Topic = string(m.Data)
	return m
}
