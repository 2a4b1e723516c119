package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/connector"
)

// Sink holds the metrics of one topic. Several publishers may share it, so each
// moves the gauges by Add and Sub, and takes its part out on closing.
type Sink struct {
	Published      prometheus.Counter
	DeadLettered   prometheus.Counter // Under the topic that the message was meant for.
	Dropped        prometheus.Counter
	Retries        prometheus.Counter
	Splits         prometheus.Counter
	ExpiredBatches prometheus.Counter

	// A budget belongs to a publisher, and is reported under its default topic.
	BudgetUsed     prometheus.Gauge // In bytes.
	BudgetLimit    prometheus.Gauge // In bytes.
	Allowance      prometheus.Gauge // In bytes.
	BlockedSeconds prometheus.Counter

	BatchMessages  prometheus.Histogram
	BatchBytes     prometheus.Histogram
	PublishLatency prometheus.Histogram // In seconds, from a batch's first append to its success.

	failed map[connector.Reason]prometheus.Counter
}

// Undelivered is the reason for messages that failed through no fault of their
// own: an outage that outlasted the delivery timeout, a missing topic, an abort.
const Undelivered connector.Reason = "undelivered"

var reasons = []connector.Reason{connector.Unencodable, connector.Invalid, connector.Refused, Undelivered}

// Failed returns the counter of messages that failed for a reason. An unknown reason
// counts as Undelivered.
func (s *Sink) Failed(reason connector.Reason) prometheus.Counter {
	if counter, ok := s.failed[reason]; ok {
		return counter
	}
	return s.failed[Undelivered]
}

// ForSink returns the metrics of a topic, given its full name.
func ForSink(topic string) *Sink {
	sink, _ := sinks.row(topic)
	return sink
}

// SinkLabel returns the label value under which a topic is reported.
func SinkLabel(topic string) string {
	_, label := sinks.row(topic)
	return label
}

var sinks = newTable("sink", "topic", func(s series) *Sink {
	byReason := s.counters("messages_failed_total", "Messages that could not be published, by reason.", "reason")
	failed := map[connector.Reason]prometheus.Counter{}
	for _, reason := range reasons {
		failed[reason] = byReason.WithLabelValues(s.label, string(reason))
	}
	return &Sink{
		Published:      s.counter("messages_published_total", "Messages that the service accepted."),
		DeadLettered:   s.counter("messages_dead_lettered_total", "Failed messages that were written to a dead-letter topic."),
		Dropped:        s.counter("messages_dropped_total", "Failed messages that were discarded, as the pipeline asked."),
		Retries:        s.counter("retries_total", "Times that a batch was sent again after an error that may pass."),
		Splits:         s.counter("batch_splits_total", "Times that a refused batch was halved to find the messages at fault."),
		ExpiredBatches: s.counter("batches_expired_total", "Batches given up at the delivery timeout."),

		BudgetUsed:     s.gauge("budget_used_bytes", "Bytes of messages that wait for their outcome."),
		BudgetLimit:    s.gauge("budget_limit_bytes", "Bytes that may wait before the sink blocks the pipeline."),
		Allowance:      s.gauge("allowance_bytes", "The part of the budget that the sink uses: what the link has shown that it carries in about two seconds."),
		BlockedSeconds: s.counter("blocked_seconds_total", "Time that the pipeline spent waiting for room in the budget."),

		BatchMessages: s.histogram("batch_messages", "Messages in a batch.", 1, 3, 10, 30, 100, 300, 1000),
		BatchBytes:    s.histogram("batch_bytes", "Bytes in a batch.", 1e2, 1e3, 1e4, 1e5, 1e6, 1e7),
		PublishLatency: s.histogram("publish_latency_seconds", "Time from a batch's first message to its acceptance, retries included.",
			.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 120),

		failed: failed,
	}
})
