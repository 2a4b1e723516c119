package accumulator

import (
	"maps"

	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// checkTraced is check for a tracing accumulator. It starts m's span, which is
// nil if it is not recorded, and has m carry it. Tracing never makes a message
// invalid: one that has no room for the context goes without.
func (b *Group) checkTraced(m *connector.Message) (size int, span trace.Span, err error) {
	span, next := b.a.config.Tracer.Create(m.Topic, m)
	if b.traced == nil {
		b.traced = map[string]string{}
	}
	if empty := len(m.Data) == 0 && len(m.Attributes) == 0; !empty && next != tracing.CarriedBy(m.Attributes) {
		clear(b.traced)
		maps.Copy(b.traced, m.Attributes)
		next.Into(b.traced)
		m.Attributes = b.traced
	}
	if size, err = b.encoded.check(m.Topic, m); err != nil && len(m.Attributes) > 0 {
		m.Attributes = maps.Clone(m.Attributes)
		tracing.Carried{}.Into(m.Attributes)
		size, err = b.encoded.check(m.Topic, m)
	}
	if err != nil && span != nil {
		tracing.End(span, err)
	}
	return size, span, err
}

// endSpans is for a batch that the service has accepted. Its sender calls it
// without the lock.
func (b *batch) endSpans(ids []string) {
	for i, e := range b.entries {
		if e.span != nil {
			tracing.Published(e.span, ids[i], b.departure.at, len(b.entries))
		}
	}
}

// failSpans is for a batch that was not published. The lock is held, so the
// user's span processor runs on another goroutine.
func (b *batch) failSpans(cause error) {
	if !b.traced {
		return
	}
	var spans []trace.Span
	for _, e := range b.entries {
		if e.span != nil {
			spans = append(spans, e.span)
		}
	}
	go func() {
		for _, span := range spans {
			tracing.End(span, cause)
		}
	}()
}
