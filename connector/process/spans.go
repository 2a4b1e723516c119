package process

import (
	"context"
	"errors"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

var errNoReturn = errors.New("the function panicked")

// traced gives each try of a call a span, in the call's context.
func traced(tracer *tracing.Tracer, call calls.Func) calls.Func {
	if tracer == nil {
		return call
	}
	return func(ctx context.Context, m connector.Message) (value any, err error) {
		ctx, span := tracer.Process(ctx, &m)
		failure := errNoReturn
		defer func() { tracing.End(span, failure) }()
		value, err = call(ctx, m)
		if failure = err; errors.Is(err, ErrSkip) {
			failure = nil
		}
		return value, err
	}
}
