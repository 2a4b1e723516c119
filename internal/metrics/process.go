package metrics

import "github.com/prometheus/client_golang/prometheus"

// Process holds the metrics of one function that is called for each message.
// Several workers may share it, so each moves the gauges by Add and Sub.
type Process struct {
	Errors    prometheus.Counter
	Cancelled prometheus.Counter
	Abandoned prometheus.Counter
	Failed    prometheus.Counter
	Skipped   prometheus.Counter

	Running    prometheus.Gauge
	Unfinished prometheus.Gauge
	Outage     prometheus.Gauge

	CallSeconds prometheus.Histogram
}

// ForProcess returns the metrics of a function, given its name.
func ForProcess(function string) *Process {
	process, _ := processes.row(function)
	return process
}

var processes = newTable("process", "function", func(s series) *Process {
	return &Process{
		Errors:    s.counter("call_errors_total", "Calls that returned an error, panicked or timed out."),
		Cancelled: s.counter("calls_cancelled_total", "Calls that a stop cancelled; their messages were handed back."),
		Abandoned: s.counter("calls_abandoned_total", "Calls that had not returned long after their timeout."),
		Failed:    s.counter("messages_failed_total", "Messages that became failures."),
		Skipped:   s.counter("messages_skipped_total", "Messages that the function filtered out."),

		Running:    s.gauge("calls_running", "Calls that have not returned."),
		Unfinished: s.gauge("messages_unfinished", "Messages that are in a call or wait for one."),
		Outage:     s.gauge("outage", "Workers that have slowed down because every call fails."),

		CallSeconds: s.histogram("call_seconds", "Time that a call took, whatever its outcome.",
			.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60),
	}
})

// Lookup holds the metrics of one table that refreshes.
type Lookup struct {
	LoadFailures prometheus.Counter
	Age          *Age // Tracks when the table in use was loaded.
}

// ForLookup returns the metrics of a table, given the name of the function that loads it.
func ForLookup(function string) *Lookup {
	lookup, _ := lookups.row(function)
	return lookup
}

var lookups = newTable("lookup", "function", func(s series) *Lookup {
	return &Lookup{
		LoadFailures: s.counter("load_failures_total", "Loads of a table that failed; the old table stays in use."),
		Age:          s.age("age_seconds", "Time since the table in use was loaded."),
	}
})
