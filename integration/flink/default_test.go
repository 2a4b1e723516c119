//go:build unix

package flink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// These tests are of what an exact job must still do, though the steps behind its read are no longer in the read's bundle.

func init() {
	register.Function1x3(byOrderingKey)
	register.DoFn3x2[state.Provider, string, string, connector.Message, error](&historyFn{})
}

func byOrderingKey(m connector.Message) (key, text string, err error) {
	if string(m.Data) == "poison" {
		err = errors.New("cannot take it")
	}
	return m.OrderingKey, string(m.Data), err
}

// historyFn publishes all that a key has had.
type historyFn struct{ Texts state.Bag[string] }

func (fn *historyFn) ProcessElement(stored state.Provider, _, text string) (connector.Message, error) {
	texts, _, err := fn.Texts.Read(stored)
	return line("%s", append(texts, text)), errors.Join(err, fn.Texts.Add(stored, text))
}

func history(ps *pubsubtest.Kit, name string, options ...source.Option) *beam.Pipeline {
	return historyBehind(nil, ps, name, options...)
}

type callee = func(context.Context, connector.Message) (connector.Message, error)

func historyBehind(call callee, ps *pubsubtest.Kit, name string, options ...source.Option) *beam.Pipeline {
	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, name, append(options, source.Connect(ps.Connection()))...)
	if call != nil {
		messages, _ = process.Map(s, call, messages)
	}
	keyed := beam.ParDo(s, byOrderingKey, messages)
	sink.Write(s, ps.Topic("output"), beam.ParDo(s, &historyFn{state.MakeBagState[string]("texts")}, keyed), sink.Connect(ps.Connection()))
	return p
}

// inProcess has its workers in the test.
func (s *scene) inProcess() pipelines.Flink {
	return pipelines.Flink{JobEndpoint: s.cluster.JobEndpoint, Parallelism: 2, CheckpointInterval: time.Second}
}

func (s *scene) awaitLine(ps *pubsubtest.Kit, want string) {
	s.t.Helper()
	s.await("the line "+want, func() bool { return slices.Contains(pubsubtest.Payloads(ps.Drain("output")), want) })
}

func TestStateGetsAKeysMessagesInOrder(t *testing.T) {
	s := newScene(t)
	if err := s.CreateSubscription("input", "ordered", pubsubtest.Ordered()); err != nil {
		t.Fatal(err)
	}
	var texts []string
	var messages []connector.Message
	for i := range 50 {
		texts, messages = append(texts, strconv.Itoa(i)), append(messages, connector.Message{Data: []byte(strconv.Itoa(i)), OrderingKey: "key"})
	}
	s.Publish("input", messages...)
	s.run(history(s.Kit, s.Subscription("ordered")), s.inProcess())
	s.awaitLine(s.Kit, fmt.Sprint(texts))
}

func TestAMessageThatFailsAStepBeforeStateIsSetAside(t *testing.T) {
	for _, place := range []string{"a topic", "a policy", "a topic, behind a Map"} {
		t.Run(place, func(t *testing.T) {
			s := newScene(t)
			ps := pubsubtest.New(t, pubsubtest.Topic("output", "output"), pubsubtest.Topic("dead", "dead"))
			ps.Timeout = patience
			read, subscription := []source.Option{source.DeadLetterTopic(ps.Topic("dead"))}, []pubsubtest.SubscriptionOption(nil)
			if place == "a policy" {
				read, subscription = nil, append(subscription, pubsubtest.DeadLetterPolicy("dead", 20))
			}
			var call callee
			if strings.HasSuffix(place, "Map") {
				call = func(_ context.Context, m connector.Message) (connector.Message, error) { return m, nil }
			}
			if err := ps.CreateSubscription("input", "input", subscription...); err != nil {
				t.Fatal(err)
			}
			ps.Publish("input", pubsubtest.Text("good", "poison", "good")...)
			options := []pipelines.Option{pipelines.AtStop(pipelines.KeepWindows)}
			if place == "a topic" {
				options = append(options, pipelines.Restarts(0))
			}
			s.run(historyBehind(call, ps, ps.Subscription("input"), read...), s.inProcess(), options...)
			ps.AwaitAcked("input")
			s.awaitLine(ps, "[good good]")
			if redelivered := ps.Stats("input").Redelivered; place == "a topic" && redelivered > 0 {
				t.Errorf("%d messages came again, as after a restart", redelivered)
			}
			if letters := ps.Drain("dead"); len(letters) != 1 {
				t.Errorf("got %d dead letters, want that of the one bad message", len(letters))
			}
		})
	}
}

// Nothing reads the failures, so one would end the job.
func TestABriefOutageOfAMapBeforeStateFailsNoMessage(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	var tries atomic.Int64
	call := func(_ context.Context, m connector.Message) (connector.Message, error) {
		if tries.Add(1) <= 6 { // The last of these are 2 s apart.
			return m, errors.New("down")
		}
		return m, nil
	}
	s.Publish("input", pubsubtest.Text("a")...)
	wait, _ := s.run(historyBehind(call, s.Kit, s.Subscription("input"), source.StopWhenIdle(time.Second)), s.inProcess())
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	s.awaitLine(s.Kit, "[a]")
}

// Google's emulator numbers its messages from one each time that it starts.
func TestAResumedJobCountsTheMessagesOfARestartedEmulator(t *testing.T) {
	s := newScene(t)
	f := s.inProcess()
	f.JobName = t.Name()
	restarted := pubsubtest.New(t, pubsubtest.Emulator(), pubsubtest.Topic("input", "input"), pubsubtest.Topic("output", "output"))
	for i, ps := range []*pubsubtest.Kit{s.Kit, restarted} {
		ps.Publish("input", pubsubtest.Text("a")...)
		_, stop := s.run(history(ps, ps.Subscription("input")), f, pipelines.AtStop(pipelines.KeepWindows))
		s.awaitLine(ps, fmt.Sprint(slices.Repeat([]string{"a"}, i+1)))
		if err := stop(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAReadOfATopicIsExactThroughAFailure(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.startPools(testPool)
	_, stop := s.run(history(s.Kit, s.Topic("input")), s.flink(), pipelines.AtStop(0))
	var texts []string
	send := func() {
		texts = append(texts, "a")
		s.Publish("input", pubsubtest.Text("a")...)
	}
	s.await("a checkpoint", func() bool { n, _ := s.cluster.progress(t); return n > 1 })
	s.await("checkpoints with unacked messages", func() bool { send(); n, _ := s.cluster.progress(t); return n > 3 })
	s.pools[0].Kill()
	s.pools[0] = s.startPool(0, testPool)
	s.await("Flink to notice", func() bool { _, failures := s.cluster.progress(t); return failures > 0 })
	before, _ := s.cluster.progress(t)
	s.await("what the pool held to come again", func() bool { n, _ := s.cluster.progress(t); return n > before+7 })
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	if longest := slices.MaxFunc(pubsubtest.Payloads(s.Drain("output")), func(a, b string) int { return len(a) - len(b) }); longest != fmt.Sprint(texts) {
		t.Errorf("the state came to %d messages, want %d", len(longest)/2, len(texts))
	}
}

// A failed bundle of the read drops the read's hold on the watermark. With one subtask, no other holds it.
func TestAFailureOfTheReadsBundleFiresNoWindow(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.startPools(testPool)
	p, root := beam.NewPipelineWithRoot()
	messages := source.Read(root, s.Subscription("input"), source.Connect(s.Connection()))
	beam.ParDo(root, failOnce, messages)
	groups := beam.GroupByKey(root, beam.ParDo(root, byLastByte, beam.WindowInto(root, window.NewFixedWindows(1000*time.Hour), messages)))
	sink.Write(root, s.Topic("output"), beam.ParDo(root, ungroup, groups), sink.Connect(s.Connection()))
	f := s.flink()
	f.Parallelism, f.CheckpointInterval = 1, 500*time.Millisecond
	_, stop := s.run(p, f, pipelines.AtStop(pipelines.KeepWindows), pipelines.Restarts(-1))
	for range 4 {
		s.send(10, nil)
		s.sendFailure()
		s.AwaitAcked("input")
	}
	if err := stop(); err != nil || s.Stats("output").Backlog > 0 {
		t.Errorf("got %v, and %d rows of a window that is open", err, s.Stats("output").Backlog)
	}
}

// The stop hands back messages that its savepoint has counted, and the end discards their IDs.
func TestStopAfterWaitsForWhatTheLastRunCounted(t *testing.T) {
	s := newScene(t)
	f := s.inProcess()
	f.Parallelism, f.CheckpointInterval = 1, 20*time.Second // So nothing is acked.
	_, stop := s.run(history(s.Kit, s.Subscription("input")), f, pipelines.AtStop(0))
	s.Publish("input", pubsubtest.Text(slices.Repeat([]string{"a"}, 20)...)...)
	s.awaitLine(s.Kit, fmt.Sprint(slices.Repeat([]string{"a"}, 20)))
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	f.CheckpointInterval = time.Second
	wait, _ := s.run(history(s.Kit, s.Subscription("input"), source.StopAfter(1)), f)
	if err := wait(); err != nil || s.Stats("input").Backlog > 0 {
		t.Errorf("got %v, and the next job would find %+v", err, s.Stats("input"))
	}
}

// Nothing reads the failures, so one would end the job.
func TestABundleWaitsOutAnOutageOnlyAsLongAsACheckpointCan(t *testing.T) {
	onlyIfLong(t)
	s := newScene(t)
	s.Timeout = 8 * time.Minute // Well under the checkpoint's timeout, which would restart the job too.
	call := func(_ context.Context, m connector.Message) (connector.Message, error) {
		if s.Stats("input").Redelivered == 0 {
			return m, &net.OpError{Op: "dial", Err: errors.New("refused")}
		}
		return m, nil
	}
	s.Publish("input", pubsubtest.Text("a")...)
	s.run(historyBehind(call, s.Kit, s.Subscription("input")), s.inProcess(), pipelines.AtStop(pipelines.KeepWindows))
	s.AwaitAcked("input")
	s.awaitLine(s.Kit, "[a]")
}
