package tracing

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/beampubsub/beampubsub/connector"
)

// The attributes in which Google's clients carry W3C trace context.
const (
	parentKey = "googclient_traceparent"
	stateKey  = "googclient_tracestate"
)

// The attributes in which other producers carry it. They are read, and never changed.
const (
	plainParentKey = "traceparent"
	plainStateKey  = "tracestate"
)

// A Carried is a trace context as a message's attributes hold it.
type Carried struct{ parent, state string }

// CarriedBy returns the trace context in Google's attributes, which may be none.
func CarriedBy(attributes map[string]string) Carried {
	return Carried{attributes[parentKey], attributes[stateKey]}
}

// Into makes c the trace context of attributes. The zero value removes theirs.
func (c Carried) Into(attributes map[string]string) {
	put := func(key, value string) {
		if value == "" {
			delete(attributes, key)
		} else {
			attributes[key] = value
		}
	}
	put(parentKey, c.parent)
	put(stateKey, c.state)
}

// Get implements [propagation.TextMapCarrier].
func (c *Carried) Get(key string) string {
	if key == "traceparent" {
		return c.parent
	}
	return c.state
}

// Set implements [propagation.TextMapCarrier].
func (c *Carried) Set(key, value string) {
	if key == "traceparent" {
		c.parent = value
	} else {
		c.state = value
	}
}

// Keys implements [propagation.TextMapCarrier].
func (*Carried) Keys() []string { return propagation.TraceContext{}.Fields() }

// extract returns ctx with the span that attributes carry as its parent, and whether
// Google's attributes name it. Google's attributes come first, since each step
// renews them. What cannot be read counts as none.
func extract(ctx context.Context, attributes map[string]string) (parent context.Context, googles bool) {
	if parent, ok := CarriedBy(attributes).under(ctx); ok {
		return parent, true
	}
	parent, _ = Carried{attributes[plainParentKey], attributes[plainStateKey]}.under(ctx)
	return parent, false
}

func (c Carried) under(ctx context.Context) (parent context.Context, ok bool) {
	if c.parent == "" {
		return ctx, false
	}
	carrier := c // The copy escapes to the heap, so only a message with a trace context costs an allocation.
	parent = propagation.TraceContext{}.Extract(ctx, &carrier)
	return parent, trace.SpanContextFromContext(parent).IsRemote()
}

// follow starts a span as the child of what m carries. It returns the span if
// that is recorded, and the context that m is to carry from here on.
//
// A trace that is not sampled is carried too, so that later steps do not sample
// a part of it.
func (t *Tracer) follow(op operation, resource string, m *connector.Message) (trace.Span, Carried) {
	parent, googles := extract(context.Background(), m.Attributes)
	ctx, span := t.start(parent, op, resource, m)
	next, before := CarriedBy(m.Attributes), trace.SpanContextFromContext(parent)
	if after := span.SpanContext(); after.IsValid() && (after.IsSampled() || before.IsSampled() || !googles) {
		injected := new(Carried)
		propagation.TraceContext{}.Inject(ctx, injected)
		next = *injected
	}
	if !span.IsRecording() {
		span = nil
	}
	return span, next
}
