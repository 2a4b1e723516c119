// Package residue counts what stops leave behind: closes that were abandoned,
// and failures that nobody was left to receive.
//
// The counts belong to the process, since only the next attempt of a task can
// report what the last one left. A new process starts at zero whatever its
// predecessor left, so zero does not mean clean.
package residue

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/shutdown"
)

// Owner is the kind of client that left residue. Each has its own counters.
type Owner string

// The owners.
const (
	Publisher           Owner = "publisher"
	DeadLetterPublisher Owner = "dead_letter_publisher"
	Subscriber          Owner = "subscriber"
	ArchiveWriter       Owner = "archive_writer"
	SchemaClient        Owner = "schema_client"
	CallPool            Owner = "call_pool" // The calls of a process.Map.
	Lookup              Owner = "lookup"
	SpanExporter        Owner = "span_exporter"
	ProgressRecord      Owner = "progress_record"
)

// owners are in the order of a Snapshot. A new one gets a group at the end, so
// that no counter moves.
var owners = [][]Owner{
	{Publisher, DeadLetterPublisher, Subscriber},
	{ArchiveWriter},
	{SchemaClient},
	{CallPool, Lookup},
	{SpanExporter},
	{ProgressRecord},
}

// Kind tells an overrun, which is a tuning signal, from an unreported failure,
// which is an incident.
type Kind string

// The kinds of residue.
const (
	ShutdownAbandoned Kind = "shutdowns_abandoned"
	FailureUnreported Kind = "failures_unreported"
)

// Count is one of the counters.
type Count struct {
	Owner Owner
	Kind  Kind
	Value uint64
}

// Metric returns the counter's Prometheus name.
func (c Count) Metric() string {
	return "beampubsub_" + string(c.Owner) + "_" + string(c.Kind) + "_total"
}

// Incident is one increment of a counter.
type Incident struct {
	Owner    Owner     `json:"owner"`
	Kind     Kind      `json:"kind"`
	Resource string    `json:"resource"`
	Time     time.Time `json:"time"`
	Error    string    `json:"error"`
	// Ended is false while an abandoned close is still running.
	Ended bool `json:"ended"`

	ended <-chan struct{}
}

const keptIncidents = 100

type counter struct {
	owner Owner
	kind  Kind
}

var process struct {
	sync.Mutex
	counts    map[counter]uint64
	incidents []Incident
	// running has the abandoned closes that may not have ended. It is apart from
	// incidents, so that the gauge stays true when old incidents are dropped.
	running []<-chan struct{}
}

// Watch makes c count as o's close of resource, and returns c. An overrun is
// counted as abandoned. An error is counted as unreported, so c.Graceful must
// return only failures that no one else has received.
func (o Owner) Watch(resource string, c *shutdown.Closer) *shutdown.Closer {
	c.OnAbandoned = func(err *shutdown.AbandonedError) {
		record(Incident{Owner: o, Kind: ShutdownAbandoned, Resource: resource, Error: err.Error(), ended: err.Ended})
		logs.Warn("a close overran its budget and was abandoned", "owner", string(o), "resource", resource, "waited", err.Waited.Round(time.Millisecond))
	}
	c.OnFailed = func(err error) {
		record(Incident{Owner: o, Kind: FailureUnreported, Resource: resource, Error: err.Error()})
		logs.Error("a failure was left with nobody to receive it", "owner", string(o), "resource", resource, "error", err.Error())
	}
	return c
}

func record(incident Incident) {
	incident.Time = time.Now()
	process.Lock()
	defer process.Unlock()
	if process.counts == nil {
		process.counts = map[counter]uint64{}
	}
	process.counts[counter{incident.Owner, incident.Kind}]++
	if len(process.incidents) == keptIncidents {
		process.incidents = slices.Delete(process.incidents, 0, 1)
	}
	process.incidents = append(process.incidents, incident)
	process.running = slices.DeleteFunc(append(process.running, incident.ended), hasEnded)
}

func hasEnded(ended <-chan struct{}) bool {
	select {
	case <-ended:
		return true
	default:
		return ended == nil
	}
}

// Snapshot returns every counter, always in the same order.
func Snapshot() []Count {
	process.Lock()
	defer process.Unlock()
	var counts []Count
	for _, group := range owners {
		for _, kind := range []Kind{ShutdownAbandoned, FailureUnreported} {
			for _, owner := range group {
				counts = append(counts, Count{owner, kind, process.counts[counter{owner, kind}]})
			}
		}
	}
	return counts
}

// Incidents returns the latest 100 incidents, newest first.
func Incidents() []Incident {
	process.Lock()
	defer process.Unlock()
	incidents := make([]Incident, 0, len(process.incidents))
	for _, incident := range slices.Backward(process.incidents) {
		incident.Ended = hasEnded(incident.ended)
		incidents = append(incidents, incident)
	}
	return incidents
}

func stillRunning() int {
	process.Lock()
	defer process.Unlock()
	process.running = slices.DeleteFunc(process.running, hasEnded)
	return len(process.running)
}

// Reset forgets all residue. It is for tests: in a running process it would
// hide what an earlier attempt left.
func Reset() {
	process.Lock()
	defer process.Unlock()
	process.counts, process.incidents, process.running = nil, nil, nil
}

// Collector returns a Prometheus collector of the counters, present at
// zero from the first scrape, and of the gauge
// beampubsub_abandoned_shutdowns_running. Register it where you like.
func Collector() prometheus.Collector { return prometheus.CollectorFunc(collect) }

var help = map[Kind]string{
	ShutdownAbandoned: "Closes of a %s that overran their budget and were abandoned.",
	FailureUnreported: "Failures of a %s that no bundle, job or caller received.",
}

func collect(metrics chan<- prometheus.Metric) {
	for _, c := range Snapshot() {
		text := fmt.Sprintf(help[c.Kind], strings.ReplaceAll(string(c.Owner), "_", " "))
		desc := prometheus.NewDesc(c.Metric(), text, nil, nil)
		metrics <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(c.Value))
	}
	desc := prometheus.NewDesc("beampubsub_abandoned_shutdowns_running", "Abandoned closes that have not returned yet.", nil, nil)
	metrics <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(stillRunning()))
}
