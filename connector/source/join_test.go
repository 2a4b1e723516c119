package source_test

import (
	"slices"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { beam.RegisterFunction(writeNothing) }

func writeNothing(int) {}

// slowRead is a read of an empty subscription, on a broker of its own.
type slowRead struct {
	*pubsubtest.Kit
	subscription string
	messages     beam.PCollection
}

// readBehind keeps its watermark 15 s behind the clock, unless an option says otherwise.
func (j *job) readBehind(options ...source.Option) slowRead {
	name := j.sub + "-behind"
	kit := pubsubtest.New(j.t, pubsubtest.Subscription("returns", name))
	options = append([]source.Option{source.Connect(kit.Connection()), source.WatermarkDelay(15 * time.Second)}, options...)
	return slowRead{kit, kit.Subscription(name), source.Read(j.scope, kit.Subscription(name), options...)}
}

func (j *job) silence(slow slowRead) {
	slow.Silence()
	j.Eventually("the outage is noticed", func() bool {
		return slices.ContainsFunc(health.Outages(), func(o health.Outage) bool { return o.Resource == slow.subscription })
	})
}

// awaitLateRow publishes a message for a window that closed long ago, and waits for its row.
func (j *job) awaitLateRow(age, size time.Duration) {
	late := time.Now().Add(-age)
	j.Publish("orders", stamped(late))
	j.Eventually("the late row is written", func() bool { return j.countAt(late, size) == 1 })
}

func TestAStopRepeatsNoLateRowOfTheReadThatIsAhead(t *testing.T) {
	j := newJob(t)
	j.countInto(seconds, beam.Flatten(j.scope, j.read(byAttribute...), j.readBehind().messages), beam.AllowedLateness(20*time.Minute))
	stop := j.start()
	j.awaitWatermark()
	j.awaitLateRow(10*time.Minute, time.Second)
	stop()
	j.wantAllAckedOnce(1)
}

func TestAStopRepeatsNoLateRowWhileTheOtherReadStandsStill(t *testing.T) {
	j := newJob(t)
	slow := j.readBehind()
	j.countInto(minutes, beam.Flatten(j.scope, j.read(byAttribute...), slow.messages), beam.AllowedLateness(20*time.Minute))
	stop := j.start()
	j.awaitLateRow(12*time.Minute, time.Minute)
	j.silence(slow)
	// The first takes both watermarks as far as they can go, and the second needs them further.
	j.awaitLateRow(10*time.Minute, time.Minute)
	j.awaitLateRow(8*time.Minute, time.Minute)
	stop()
	j.wantAllAckedOnce(3)
}

func TestAStopRepeatsNoRowOfAWriteThatASlowerReadShares(t *testing.T) {
	j := newJob(t)
	count := func(messages beam.PCollection) beam.PCollection {
		windowed := beam.WindowInto(j.scope, seconds, messages, beam.AllowedLateness(20*time.Minute))
		return beam.WindowInto(j.scope, window.NewGlobalWindows(), j.recordWindows(windowed))
	}
	beam.ParDo0(j.scope, writeNothing, beam.Flatten(j.scope, count(j.read(byAttribute...)), count(j.readBehind().messages)))
	stop := j.start()
	j.awaitWatermark()
	// Only the first window has closed for both reads.
	closed := time.Now().Add(-10 * time.Minute)
	j.Publish("orders", stamped(closed), stamped(time.Now().Add(-3*time.Second)))
	j.Eventually("a row is written", func() bool { return j.countAt(closed, time.Second) == 1 })
	stop()
	if stats := j.Stats(j.sub); stats.Acked != j.inWindows() {
		t.Errorf("%d were written, so the next run would repeat some: %+v", j.inWindows(), stats)
	}
}

func TestAReadThatHasEndedHoldsNoOtherBack(t *testing.T) {
	j := newJob(t)
	j.countInto(seconds, beam.Flatten(j.scope, j.read(byAttribute...), j.readBehind(source.StopWhenIdle(time.Second)).messages))
	j.start()
	j.Publish("orders", stamped(time.Now()))
	j.AwaitAcked(j.sub)
	if j.inWindows() != 1 {
		t.Errorf("got %v", j.windows)
	}
}

func TestAReadWithAWriteOfItsOwnDoesNotWait(t *testing.T) {
	j := newJob(t)
	messages := j.read(byAttribute...)
	j.countInto(seconds, messages)
	j.record(beam.Flatten(j.scope, messages, j.readBehind(source.WatermarkDelay(10*time.Minute)).messages))
	j.start()
	j.Publish("orders", stamped(time.Now()))
	j.Eventually("its row is written", func() bool { return j.inWindows() == 1 })
}

func TestAnOutageOfOneReadEndsNoLeaseOfTheOther(t *testing.T) {
	j := newJob(t)
	slow := j.readBehind(source.WatermarkDelay(time.Second))
	j.countInto(seconds, beam.Flatten(j.scope, j.read(append(slices.Clone(byAttribute), source.MaxLease(20*time.Second))...), slow.messages))
	j.start()
	j.awaitWatermark()
	j.silence(slow)
	j.Publish("orders", stamped(time.Now()))
	j.AwaitAcked(j.sub)
	if j.wantAllAckedOnce(1); j.inWindows() != 1 {
		t.Errorf("got %v", j.windows)
	}
}
