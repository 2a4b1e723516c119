package tracing

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.26.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
)

// Result is how a delivery ended.
type Result string

// The results, named as Google's clients name them.
const (
	Acked   Result = "acked"
	Nacked  Result = "nacked"
	Expired Result = "expired"
)

const resultKey = attribute.Key("messaging.gcp_pubsub.result")

// Deliveries holds the open spans of one subscriber, each from a message's
// receipt to the service's answer to its ack. Nil holds none, and does nothing.
type Deliveries struct {
	tracer       *Tracer
	subscription string

	mu      sync.Mutex
	byAckID map[string]trace.Span // Only those that are recorded.
}

// Deliveries returns nil if t is nil.
func (t *Tracer) Deliveries(subscription string) *Deliveries {
	if t == nil {
		return nil
	}
	return &Deliveries{tracer: t, subscription: subscription, byAckID: map[string]trace.Span{}}
}

// Received starts m's span. Unless the tracer only watches, it puts the span's
// context in m's attributes, which m must not share.
func (d *Deliveries) Received(ackID string, m *connector.Message) {
	span, next := d.tracer.follow(subscribe, d.subscription, m)
	if !d.tracer.watching && next != CarriedBy(m.Attributes) {
		if m.Attributes == nil {
			m.Attributes = map[string]string{}
		}
		next.Into(m.Attributes)
	}
	if span == nil {
		return
	}
	d.mu.Lock()
	earlier := d.byAckID[ackID]
	d.byAckID[strings.Clone(ackID)] = span // The ID shares memory with its whole response.
	d.mu.Unlock()
	if earlier != nil {
		endAs(Expired, earlier)
	}
}

// Answered ends the spans of an ack or nack that began at sent. failure says
// why the service did not take an ID, or nil if it did.
func (d *Deliveries) Answered(result Result, ackIDs []string, sent time.Time, failure func(ackID string) error) {
	if d == nil {
		return
	}
	call := strings.TrimSuffix(string(result), "ed")
	for ackID, span := range d.take(ackIDs) {
		span.AddEvent(call+" start", trace.WithTimestamp(sent), trace.WithAttributes(semconv.MessagingBatchMessageCount(len(ackIDs))))
		span.AddEvent(call + " end")
		if err := failure(ackID); err != nil {
			End(span, err)
		} else {
			endAs(result, span)
		}
	}
}

// LetGo ends the spans of messages for which no call is made. Its caller may
// hold a lock, so the user's span processor runs on another goroutine.
func (d *Deliveries) LetGo(result Result, ackIDs ...string) {
	if d == nil {
		return
	}
	if spans := d.take(ackIDs); len(spans) > 0 {
		go endAs(result, slices.Collect(maps.Values(spans))...)
	}
}

func (d *Deliveries) take(ackIDs []string) (spans map[string]trace.Span) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, ackID := range ackIDs {
		if span, open := d.byAckID[ackID]; open {
			if spans == nil {
				spans = map[string]trace.Span{}
			}
			spans[ackID] = span
			delete(d.byAckID, ackID)
		}
	}
	return spans
}

func endAs(result Result, spans ...trace.Span) {
	for _, span := range spans {
		span.SetAttributes(resultKey.String(string(result)))
		span.End()
	}
}
