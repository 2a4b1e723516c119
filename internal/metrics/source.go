package metrics

import "github.com/prometheus/client_golang/prometheus"

// Source holds the metrics of one subscription. Several subscribers may share
// it, so each moves the gauges by Add and Sub, and takes its part out on closing.
type Source struct {
	Received           prometheus.Counter
	Acked              prometheus.Counter
	Nacked             prometheus.Counter
	Expired            prometheus.Counter
	AckFailures        prometheus.Counter
	Late               prometheus.Counter
	Moved              prometheus.Counter
	DroppedLate        prometheus.Counter
	Duplicates         prometheus.Counter
	Rejoined           prometheus.Counter
	Recognised         prometheus.Counter
	ClosedEarly        prometheus.Counter
	Filtered           prometheus.Counter
	TimestampFallbacks prometheus.Counter
	Undecodable        prometheus.Counter
	Reconnects         prometheus.Counter
	Parks              prometheus.Counter

	HeldMessages   prometheus.Gauge
	HeldBytes      prometheus.Gauge
	OverdueBundles prometheus.Gauge

	OldestHeld   *Age // Tracks when the oldest held message was received.
	WatermarkLag *Age // Tracks the watermark.

	AckLatency prometheus.Histogram // In seconds.
}

// ForSource returns the metrics of a subscription, given its full name.
func ForSource(subscription string) *Source {
	source, _ := sources.row(subscription)
	return source
}

// SourceLabel returns the label value under which a subscription is reported.
func SourceLabel(subscription string) string {
	_, label := sources.row(subscription)
	return label
}

var sources = newTable("source", "subscription", func(s series) *Source {
	return &Source{
		Received:           s.counter("messages_received_total", "Messages received, redeliveries included."),
		Acked:              s.counter("messages_acked_total", "Messages whose acknowledgement the service accepted."),
		Nacked:             s.counter("messages_nacked_total", "Messages handed back to the service for redelivery."),
		Expired:            s.counter("messages_expired_total", "Messages let go with neither an ack nor a nack; the service redelivers them."),
		AckFailures:        s.counter("ack_failures_total", "Messages whose acknowledgement failed for good; the service may redeliver them."),
		Late:               s.counter("messages_late_total", "Messages whose event time was behind the watermark."),
		Moved:              s.counter("messages_moved_total", "Messages, or elements made from them, that were moved out of their own window."),
		DroppedLate:        s.counter("messages_dropped_late_total", "Messages left in a window that had closed, from which they are dropped."),
		Duplicates:         s.counter("messages_duplicate_total", "Messages removed as duplicates by their ID attribute."),
		Rejoined:           s.counter("messages_rejoined_total", "Redeliveries that were not read, because the first copy was still held."),
		Recognised:         s.counter("messages_recognised_total", "Redeliveries that were kept out of windows, because the progress record has them as counted."),
		ClosedEarly:        s.counter("windows_closed_early_total", "Times that open windows were written as parts, before the watermark had reached them."),
		Filtered:           s.counter("messages_filtered_total", "Messages that the filter of a relay or a redrive left out."),
		TimestampFallbacks: s.counter("timestamp_fallbacks_total", "Messages given their publish time because their timestamp attribute was unusable."),
		Undecodable:        s.counter("messages_undecodable_total", "Messages whose payload could not be decoded."),
		Reconnects:         s.counter("reconnects_total", "Times that a stream was opened again."),
		Parks:              s.counter("parks_total", "Times that a subscriber closed because the runner had stopped reading it."),

		HeldMessages:   s.gauge("held_messages", "Messages received and not yet acked, nacked or expired."),
		HeldBytes:      s.gauge("held_bytes", "Bytes of held messages that count against flow control."),
		OverdueBundles: s.gauge("overdue_bundles", "Finished bundles that have waited too long for the runner to finalize them."),

		OldestHeld:   s.age("oldest_held_age_seconds", "Time since the oldest held message was received."),
		WatermarkLag: s.age("watermark_lag_seconds", "How far the watermark is behind the clock."),

		AckLatency: s.histogram("ack_latency_seconds", "Time from receipt to acknowledgement.",
			.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600),
	}
})
