package tracing

import (
	"time"

	semconv "go.opentelemetry.io/otel/semconv/v1.26.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
)

// Create starts the span of publishing m to a topic, which must be a full name.
// It returns the span, or nil if that is not recorded, and the context to send.
func (t *Tracer) Create(topic string, m *connector.Message) (trace.Span, Carried) {
	return t.follow(create, topic, m)
}

// Published ends a span of Create. The call that the service accepted began at
// sent, and held so many messages.
func Published(span trace.Span, id string, sent time.Time, messages int) {
	span.AddEvent("publish start", trace.WithTimestamp(sent), trace.WithAttributes(semconv.MessagingBatchMessageCount(messages)))
	span.AddEvent("publish end")
	span.SetAttributes(semconv.MessagingMessageID(id))
	span.End()
}
