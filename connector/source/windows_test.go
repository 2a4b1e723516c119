package source_test

import (
	"context"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (j *job) countIn(windows *window.Fn, options ...source.Option) {
	j.countInto(windows, j.read(options...))
}

func stamped(at time.Time) connector.Message {
	return connector.Message{Data: []byte("x"), Attributes: map[string]string{"ts": strconv.FormatInt(at.UnixMilli(), 10)}}
}

func TestAcksWaitForTheWriteOfTheLastWindow(t *testing.T) {
	for name, c := range map[string]struct {
		windows *window.Fn
		writes  int
	}{
		"fixed":    {window.NewFixedWindows(time.Second), 1},
		"sliding":  {window.NewSlidingWindows(time.Second, 3*time.Second), 3},
		"shuffled": {nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			var writes atomic.Int64
			last, proceed := make(chan struct{}), make(chan struct{})
			j.hook = func(context.Context, string) error {
				if writes.Add(1) == int64(c.writes) {
					close(last)
					<-proceed
				}
				return nil
			}
			if c.windows != nil {
				j.countIn(c.windows)
			} else {
				j.record(beam.Reshuffle(j.scope, j.read()))
			}
			j.Publish("orders", numbered(1)...)
			j.start()
			<-last
			// The source's watermark goes on, so only the write can be holding the ack.
			extended := j.Stats(j.sub).Extended
			j.Eventually("the lease is extended or ended", func() bool { s := j.Stats(j.sub); return s.Extended > extended || s.Acked > 0 })
			if stats := j.Stats(j.sub); stats.Acked != 0 {
				t.Errorf("acked before the write: %+v", stats)
			}
			close(proceed)
			j.AwaitAcked(j.sub)
			j.wantAllAckedOnce(1)
		})
	}
}

func TestAFailedWindowAcksNothingAndIsCountedAgain(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(100)...)
	j.hook = failOnce("window")
	j.countIn(window.NewFixedWindows(time.Second), source.StopWhenIdle(time.Millisecond))
	j.mustRun(pipelines.Restarts(1))
	if j.inWindows() < 100 || j.Stats(j.sub).Backlog != 0 {
		t.Errorf("counted %d, and got %+v", j.inWindows(), j.Stats(j.sub))
	}
}

func TestAWindowHoldsFarMoreThanTheFlowControlLimit(t *testing.T) {
	j := newJob(t)
	j.Publish("orders", numbered(2000)...)
	j.countIn(window.NewFixedWindows(30*time.Minute), source.FlowControl(50, 0), source.WatermarkDelay(time.Minute))
	stop := j.start(pipelines.AtStop(pipelines.FireWindows))
	j.Eventually("all are delivered", func() bool {
		return metrics.Value(j.metrics.HeldMessages) == 2000 && metrics.Value(j.metrics.HeldBytes) == 0
	})
	stop()
	j.wantAllAckedOnce(2000)
	if got := j.inWindows(); got != 2000 {
		t.Errorf("counted %d", got)
	}
}

func TestAnOldDisorderedBacklogIsCountedExactly(t *testing.T) {
	j := newJob(t)
	random, dayAgo := rand.New(rand.NewPCG(1, 2)), time.Now().Add(-24*time.Hour)
	want, messages := map[beam.EventTime]int{}, make([]connector.Message, 20_000)
	for i := range messages {
		at := dayAgo.Add(time.Duration(i)*100*time.Millisecond - time.Duration(random.Int64N(int64(30*time.Second))))
		messages[i] = stamped(at)
		want[mtime.FromTime(at.Truncate(time.Minute).Add(time.Minute))-1]++
	}
	j.Publish("orders", messages...)
	j.countIn(window.NewFixedWindows(time.Minute), source.TimestampAttribute("ts"), source.FlowControl(1000, 0), source.StopWhenIdle(time.Millisecond))
	j.mustRun()
	if !maps.Equal(j.windows, want) {
		t.Errorf("got %v, want %v", j.windows, want)
	}
	j.wantAllAckedOnce(20_000)
}

func TestALateMessageIsRaisedAndCounted(t *testing.T) {
	for name, c := range map[string]struct {
		options []source.Option
		raised  bool
	}{"by default": {nil, true}, "unless kept": {[]source.Option{source.KeepLateTimestamps()}, false}} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			now := time.Now().Truncate(time.Millisecond)
			j.Publish("orders", stamped(now))
			j.record(j.read(append(c.options, source.TimestampAttribute("ts"), source.WatermarkDelay(time.Second))...))
			j.start()
			j.AwaitAcked(j.sub)
			j.Eventually("a watermark", func() bool { return j.metrics.WatermarkLag.Value() > 0 })
			before := metrics.Value(j.metrics.Late)
			j.Publish("orders", stamped(now.Add(-time.Hour)))
			j.AwaitAcked(j.sub)
			late := j.sightings()[1]
			if raised := late.at.ToTime().After(late.EventTime); raised != c.raised || !late.EventTime.Equal(now.Add(-time.Hour)) || metrics.Value(j.metrics.Late) != before+1 {
				t.Errorf("got %+v at %v", late.Message, late.at.ToTime())
			}
		})
	}
}

func TestAStalledWriteStopsTheReading(t *testing.T) {
	j := newJob(t)
	dayAgo, messages := time.Now().Add(-24*time.Hour), make([]connector.Message, 100)
	var stalled atomic.Bool
	j.hook = func(context.Context, string) error { stalled.Store(true); <-j.t.Context().Done(); return nil }
	for i := range messages {
		messages[i] = stamped(dayAgo)
	}
	j.Publish("orders", messages...)
	j.countIn(window.NewFixedWindows(time.Second), source.TimestampAttribute("ts"), source.WatermarkDelay(time.Second), source.FlowControl(20, 0))
	j.start()
	awaitExtension := func() {
		extended := j.Stats(j.sub).Extended
		j.Eventually("the leases are extended", func() bool { return j.Stats(j.sub).Extended >= extended+100 })
	}
	j.Eventually("the write is stalled", stalled.Load)
	awaitExtension()
	awaitExtension()
	j.Publish("orders", numbered(1000)...)
	awaitExtension()
	if got := j.Stats(j.sub).Delivered; got > 140 {
		t.Errorf("%d messages were delivered behind a stalled write", got)
	}
}

func TestWindowsRefuseAnOrderedSubscription(t *testing.T) {
	j := newJob(t, pubsubtest.Ordered())
	j.Publish("orders", connector.Message{Data: []byte("x"), OrderingKey: "k"})
	j.countIn(window.NewFixedWindows(time.Second))
	wantError(t, j.run(pipelines.Restarts(-1)), "is ordered")
	if stats := j.Stats(j.sub); stats.Backlog != 1 || stats.Outstanding != 0 {
		t.Errorf("got %+v", stats)
	}
}
