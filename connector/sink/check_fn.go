package sink

import (
	"context"
	"fmt"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
)

func init() {
	register.DoFn3x1[context.Context, []byte, func([]byte), error](&writeCheckFn{})
}

// writeCheckFn runs once, at a job's start, and fails it if a topic is missing
// or the endpoint is wrong. It emits nothing.
type writeCheckFn struct {
	Config config
}

func (fn *writeCheckFn) ProcessElement(ctx context.Context, _ []byte, _ func([]byte)) error {
	c := &fn.Config
	if c.Publisher.Topic != "" {
		if err := check(ctx, c.openPublisher); err != nil {
			return worker.Fail(err)
		}
	}
	if c.DeadLetterTopic != "" {
		if err := check(ctx, c.openDeadLetterPublisher); err != nil {
			return worker.Fail(fmt.Errorf("cannot write dead letters: %w", err))
		}
	}
	return nil
}

func check(ctx context.Context, open func(context.Context) (*publisher.Publisher, error)) error {
	p, err := open(ctx)
	if err != nil {
		return err
	}
	// A check that waits for an answer must not hold up a stop.
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	checked := make(chan error, 1)
	go func() { checked <- p.Check(checking) }()
	select {
	case err := <-checked:
		return err
	case <-worker.BundleOf(ctx).Draining():
		return nil
	}
}
