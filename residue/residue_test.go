package residue_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

func ExampleSnapshot() {
	residue.Reset()
	for _, count := range residue.Snapshot() {
		fmt.Println(count.Metric(), count.Value)
	}
	// Output:
	// beampubsub_publisher_shutdowns_abandoned_total 0
	// beampubsub_dead_letter_publisher_shutdowns_abandoned_total 0
	// beampubsub_subscriber_shutdowns_abandoned_total 0
	// beampubsub_publisher_failures_unreported_total 0
	// beampubsub_dead_letter_publisher_failures_unreported_total 0
	// beampubsub_subscriber_failures_unreported_total 0
	// beampubsub_archive_writer_shutdowns_abandoned_total 0
	// beampubsub_archive_writer_failures_unreported_total 0
	// beampubsub_schema_client_shutdowns_abandoned_total 0
	// beampubsub_schema_client_failures_unreported_total 0
	// beampubsub_call_pool_shutdowns_abandoned_total 0
	// beampubsub_lookup_shutdowns_abandoned_total 0
	// beampubsub_call_pool_failures_unreported_total 0
	// beampubsub_lookup_failures_unreported_total 0
	// beampubsub_span_exporter_shutdowns_abandoned_total 0
	// beampubsub_span_exporter_failures_unreported_total 0
	// beampubsub_progress_record_shutdowns_abandoned_total 0
	// beampubsub_progress_record_failures_unreported_total 0
}

func ExampleCollector() {
	registry := prometheus.NewRegistry()
	registry.MustRegister(residue.Collector())
	families, _ := registry.Gather()
	fmt.Println(len(families), "metrics")
	// Output: 19 metrics
}

func wantAboveZero(t *testing.T, want map[string]float64) {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(residue.Collector())
	families, err := registry.Gather()
	got := map[string]float64{}
	for _, f := range families {
		if v := f.Metric[0].GetCounter().GetValue() + f.Metric[0].GetGauge().GetValue(); v > 0 {
			got[f.GetName()] = v
		}
	}
	if err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestAnOverrunMovesOneCounterEvenIfItFailsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		residue.Reset()
		defer residue.Reset()
		c := residue.DeadLetterPublisher.Watch("topic", &shutdown.Closer{Graceful: func(context.Context) error {
			<-time.After(time.Minute)
			return errors.New("too late")
		}})
		_ = c.CloseWithin(time.Second)
		const counter = "beampubsub_dead_letter_publisher_shutdowns_abandoned_total"
		wantAboveZero(t, map[string]float64{counter: 1, "beampubsub_abandoned_shutdowns_running": 1})
		running := residue.Incidents()[0]
		<-time.After(time.Hour)
		wantAboveZero(t, map[string]float64{counter: 1})
		if ended := residue.Incidents()[0]; running.Ended || !ended.Ended || ended.Resource != "topic" {
			t.Errorf("got %+v, then %+v", running, ended)
		}
	})
}

func TestIncidentsAreBoundedAndCountsAreNot(t *testing.T) {
	residue.Reset()
	for i := range 150 {
		_ = residue.Subscriber.Watch(strconv.Itoa(i), &shutdown.Closer{Graceful: func(context.Context) error { return errors.New("lost") }}).Close(t.Context())
	}
	wantAboveZero(t, map[string]float64{"beampubsub_subscriber_failures_unreported_total": 150})
	if got := residue.Incidents(); len(got) != 100 || got[0].Resource != "149" || got[0].Error != "lost" {
		t.Errorf("got %d, the first %+v", len(got), got[0])
	}
}
