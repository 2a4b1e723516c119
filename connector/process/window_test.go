package process_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The window's row comes without it, and it must then count once, whether or not the job is stopped in between.
func TestAMessageThatWaitsDoesNotHoldItsWindowForLong(t *testing.T) {
	for _, name := range []string{"before the window", "before the window, through a stop", "beside the window", "beside the window, through a stop"} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			var healed atomic.Bool
			var called atomic.Int32
			messages := beam.WindowInto(j.scope, window.NewFixedWindows(time.Second), j.read())
			texts, _ := process.Map(j.scope, func(_ context.Context, m connector.Message) (string, error) {
				if string(m.Data) == "2" && !healed.Load() {
					return "", errors.New("its tenant is down")
				} else if string(m.Data) == "2" {
					called.Add(1)
				}
				return "", nil
			}, messages)
			keyed, want := beam.ParDo(j.scope, keyByNothing, texts), []int{2, 1}
			if strings.HasPrefix(name, "beside") {
				text, _ := source.Decode(j.scope, textOf, messages)
				keyed, want = beam.ParDo(j.scope, keyByNothing, text), []int{3}
			}
			sink.Write(j.scope, j.Topic("out"), beam.ParDo(j.scope, countWindow, beam.GroupByKey(j.scope, keyed)), sink.Connect(j.Connection()))
			start, state := time.Now().Add(-time.Hour).Truncate(time.Second), pipelines.StateDir(t.TempDir())
			j.PublishAt("input", start, pubsubtest.Text(numbers(3)...)...)
			stop := j.start(state)
			rows := j.Await("out-sub", 1)
			if j.awaitBacklog(1); j.Stats("in-sub").Backlog != 1 {
				t.Fatal("the message was acked while it waited")
			}
			if strings.HasSuffix(name, "stop") {
				j.mustStop(stop)
				stop = j.start(state)
			}
			healed.Store(true)
			j.AwaitAcked("in-sub")
			j.mustStop(stop)
			rows = append(rows, j.Drain("out-sub")...)
			parts := map[string]bool{}
			for i, row := range rows {
				if parts[row.Attributes["window_part"]] = true; i >= len(want) || string(row.Data) != fmt.Sprintf("%d until %d", want[i], start.Add(time.Second).UnixMilli()) {
					t.Errorf("row %d is %s, want counts of %v", i, row.Data, want)
				}
			}
			if len(parts) != len(want) || called.Load() != 1 {
				t.Errorf("got the parts %v, and %d calls that succeeded for it", parts, called.Load())
			}
		})
	}
}

func textOf(m connector.Message) (string, error) { return string(m.Data), nil }

func init() { beam.RegisterFunction(textOf) }
