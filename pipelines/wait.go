package pipelines

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/wait"
)

// Wait makes [Run] wait up to d, before it starts the pipeline, for the service
// to answer and for the subscriptions and topics of its reads and writes to
// exist. Use it where they are started together, as under Docker Compose. It
// needs no more than the publisher and subscriber roles, in the process that
// calls Run.
//
// By default an endpoint has about 7 s for its first answer, and a missing
// subscription or topic fails the job at once.
func Wait(d time.Duration) Option {
	return func(s *settings) { s.wait = d }
}

// await returns once p can start, or ctx has ended.
func (s settings) await(ctx context.Context, p *beam.Pipeline) error {
	switch {
	case s.wait < 0:
		return errs.Permanent(fmt.Errorf("pipelines.Wait: %v must be zero or more", s.wait))
	case s.wait == 0:
		return nil
	}
	resources, err := ackplan.Resources(p)
	if err != nil {
		return errs.Permanent(err)
	}
	return wait.For(ctx, s.wait, resources)
}
