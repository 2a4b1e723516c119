package sink_test

import (
	"context"
	"reflect"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/google/go-cmp/cmp"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { beam.RegisterType(reflect.TypeFor[readCountersFn]()) }

// readCountersFn finishes after the sink that it is fused with.
type readCountersFn struct{}

func (*readCountersFn) ProcessElement([]byte) { panic("Done has an element") }

func (*readCountersFn) FinishBundle(ctx context.Context) {
	counts := map[string]int64{}
	for _, c := range metrics.ResultsExtractor(ctx).AllMetrics().Counters() {
		if c.Namespace() == "beampubsub" && c.Result() != 0 {
			counts[c.Name()] += c.Result()
		}
	}
	j := ctx.Value(jobKey{}).(*job)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.seen = append(j.seen, sighting{element: counts})
}

func TestCountsAreMirroredInBeam(t *testing.T) {
	for place, option := range map[string]sink.Option{
		"dropped":       sink.DropFailures(),
		"dead_lettered": sink.DeadLetterTopic("projects/" + pubsubtest.Project + "/topics/dead"),
	} {
		j := newJob(t)
		beam.ParDo0(j.scope, &readCountersFn{}, j.write(j.messages(pubsubtest.Text("a", "", "b")...), option).Done())
		j.mustRun()
		if diff := cmp.Diff(map[string]int64{"sink_messages_published": 2, "sink_messages_failed": 1, "sink_messages_" + place: 1}, j.seen[0].element); diff != "" {
			t.Error(diff)
		}
	}
}
