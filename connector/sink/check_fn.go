package sink

import (
	"context"
	"fmt"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/wait"
)

func init() {
	beam.RegisterType(reflect.TypeFor[writeCheckFn]())
}

// writeCheckFn runs once, at a job's start, and fails it if a topic or its
// schema is missing, or the endpoint is wrong. It emits nothing.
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
	return worker.Fail(c.checkSchema(ctx))
}

func check[P interface{ Check(context.Context) error }](ctx context.Context, open func(context.Context) (P, error)) error {
	p, err := open(ctx)
	if err != nil {
		return err
	}
	return untilDrain(ctx, p.Check)
}

// untilDrain runs check, but returns nil as soon as the job drains, so that a
// check that waits for an answer cannot hold up a stop.
func untilDrain(ctx context.Context, check func(context.Context) error) error {
	checking, cancel := context.WithCancel(ctx)
	defer cancel()
	checked := make(chan error, 1)
	go func() { checked <- check(checking) }()
	select {
	case err := <-checked:
		return err
	case <-worker.BundleOf(ctx).Draining():
		return nil
	}
}

// Resources implements [ackplan.Client].
func (fn *writeFn) Resources() []wait.Resource {
	var resources []wait.Resource
	p := fn.Config.Publisher
	if p.Topic != "" {
		resources = append(resources, wait.Resource{Connection: p.Connection, Name: p.Topic, CreatedByJob: p.CreateTopics})
	}
	if dead := fn.Config.DeadLetterTopic; dead != "" {
		resources = append(resources, wait.Resource{Connection: p.Connection, Name: dead})
	}
	return resources
}
