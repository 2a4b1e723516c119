package status

import (
	"regexp"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func exactly(lines ...string) string { return "^" + regexp.QuoteMeta(strings.Join(lines, "\n")) + "$" }

func TestTheGraphHasTheUsersStepsAndTheirCounts(t *testing.T) {
	s := newScene(t).start("shop", "")
	s.warmUp(6) // They have one publish time, and so one window.
	s.await(exactly(
		"source.Read [] - 6",
		"status.checkStock [source.Read] 6 6",
		"process.Map(status.save) [status.checkStock] 6 6",
		"sink.WriteDeadLetters [process.Map(status.save)] 0 -",
		"status.byStore [process.Map(status.save)] 6 6",
		"WindowInto [status.byStore] 6 6",
		"stats.SumPerKey/CombinePerKey [WindowInto] 6 2",
		"status.toRow [stats.SumPerKey/CombinePerKey] 2 2",
		"sink.Write [status.toRow] 2 -",
	), s.graph)
	if read := s.status().Reads[0]; read.Subscription != orders || read.Received != 6 || read.Watermark.Time.IsZero() {
		t.Errorf("got %+v", read)
	}
}

func TestStepsThatTheRunnerRunsHaveCountsToo(t *testing.T) {
	s := newScene(t).start("windows", "")
	s.warmUp(1)
	s.await(exactly(
		"source.Read [] - 1",
		"status.byStore [source.Read] 1 1",
		"Flatten [status.byStore] 2 2",
		"WindowInto [Flatten] 2 2",
		"GroupByKey [WindowInto] 2 1",
		"status.countGroup [GroupByKey] 1 1",
		"sink.Write [status.countGroup] 1 -",
	), s.graph)
}

func TestUsersMetricsGoOnThroughARestart(t *testing.T) {
	s := newScene(t).start("measure", "")
	s.warmUp(3)
	s.Publish("orders", pubsubtest.Text("fail")...)
	s.AwaitAcked("orders")
	s.pageSays(`^The job failed \d+s ago\. The cause: status.measure failed: a passing fault`)
	metrics := s.get("metrics")
	for _, line := range []string{
		`beampubsub_restarts_total 1`,
		`beampubsub_user_total{beam_namespace="my shop",name="orders.seen",step="status.measure"} 4`,
		`beampubsub_user_value{beam_namespace="my shop",name="last size",step="status.measure"} 4`,
		`beampubsub_user_distribution_sum{beam_namespace="my shop",name="sizes",step="status.measure"} 31`,
		`beampubsub_user_distribution_count{beam_namespace="my shop",name="sizes",step="status.measure"} 4`,
		`beampubsub_user_distribution_min{beam_namespace="my shop",name="sizes",step="status.measure"} 4`,
		`beampubsub_user_distribution_max{beam_namespace="my shop",name="sizes",step="status.measure"} 9`,
	} {
		if !strings.Contains(metrics, "\n"+line+"\n") {
			t.Errorf("/metrics lacks %s", line)
		}
	}
	if strings.Contains(metrics, `beam_namespace="beampubsub"`) {
		t.Error("the connector's own Beam metrics are among the user's")
	}
	s.await(exactly("source.Read [] - 4", "status.measure [source.Read] 4 4", "sink.Write [status.measure] 4 -"), s.graph)
}
