package sink_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() {
	register.Function1x2(atEventTime)
	register.Function1x1(alwaysFail)
}

func atEventTime(m connector.Message) (beam.EventTime, connector.Message) {
	return mtime.FromTime(m.EventTime), m
}

func alwaysFail(connector.Message) error { return errors.New("the next step failed") }

// This pins what output.go relies on in Beam.
func TestOutputsKeepTheirElementsWindowsAndTime(t *testing.T) {
	for name, pass := range map[string]func(beam.Scope, beam.PCollection) beam.PCollection{
		"fused":              func(_ beam.Scope, col beam.PCollection) beam.PCollection { return col },
		"through the runner": beam.Reshuffle,
	} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t)
			j.Refuse(pubsubtest.Publish, codes.InvalidArgument, pubsubtest.Holding(isBad))
			messages := pubsubtest.Text("a", "b", "c")
			for i, second := range []int64{65, 78, 61} {
				messages[i].EventTime, messages[i].ID = time.Unix(second, 0), "upstream"
			}
			markBad(&messages[1])
			timed := beam.ParDo(j.scope, atEventTime, j.messages(messages...))
			windowed := beam.WindowInto(j.scope, window.NewSlidingWindows(10*time.Second, 20*time.Second), timed)
			written := j.write(windowed, sink.TimestampAttribute("ts"))
			j.watch(pass(j.scope, written.Published()))
			j.watch(pass(j.scope, written.Failed()))
			j.mustRun()

			ids := map[string]string{}
			for _, m := range j.expect("out-sub", "a", "c") {
				ids[string(m.Data)] = m.ID
				if want := map[string]string{"a": "65000", "c": "61000"}[string(m.Data)]; m.Attributes["ts"] != want {
					t.Errorf("%s has the timestamp %q, want %q", m.Data, m.Attributes["ts"], want)
				}
			}
			var got []string
			for _, s := range j.seen {
				switch e := s.element.(type) {
				case connector.Message:
					got = append(got, fmt.Sprintf("%s %v %s", e.Data, s.time, s.window))
					if e.ID != ids[string(e.Data)] || e.Topic != "" {
						t.Errorf("published %+v, and the IDs are %v", e, ids)
					}
				case connector.Failure:
					got = append(got, fmt.Sprintf("%s %v %s %s", e.Message.Data, s.time, s.window, e.Reason))
				}
			}
			slices.Sort(got)
			if diff := cmp.Diff([]string{
				"a 65000 [50000:70000)", "a 65000 [60000:80000)",
				"b 78000 [60000:80000) refused", "b 78000 [70000:90000) refused",
				"c 61000 [50000:70000)", "c 61000 [60000:80000)",
			}, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAnErrorAfterPublishedFailsTheJob(t *testing.T) {
	j := newJob(t)
	beam.ParDo0(j.scope, alwaysFail, j.write(beam.Create(j.scope, "a")).Published())
	if err := j.run(); err == nil || !strings.Contains(err.Error(), "the next step failed") {
		t.Errorf("got %v", err)
	}
}
