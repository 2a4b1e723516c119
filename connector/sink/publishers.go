package sink

import (
	"context"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// openPublisher returns the worker's one publisher for this transform.
func (c *config) openPublisher(ctx context.Context) (*publisher.Publisher, error) {
	return open(ctx, c.Key, residue.Publisher, c.Publisher)
}

// openDeadLetterPublisher returns a second one, so that dead letters never wait
// for the budget that their messages hold.
func (c *config) openDeadLetterPublisher(ctx context.Context) (*publisher.Publisher, error) {
	settings := c.Publisher
	settings.Topic, settings.CreateTopics, settings.MaxRefusals = c.DeadLetterTopic, false, 0
	return open(ctx, c.Key+"/dead-letters", residue.DeadLetterPublisher, settings)
}

func open(ctx context.Context, key string, owner residue.Owner, settings publisher.Config) (*publisher.Publisher, error) {
	return worker.Open(ctx, key, owner, settings.Resource(), func() (*publisher.Publisher, error) {
		settings.Tracer = tracing.From(ctx)
		return publisher.Open(settings)
	})
}

// beginBundle ties a bundle of p to Beam's, which never reaches FinishBundle if
// another transform fails it.
func beginBundle(ctx context.Context, p *publisher.Publisher, wants accumulator.Wants) *accumulator.Group {
	b := p.Begin(wants)
	worker.BundleOf(ctx).OnEnd(func(bool) { b.End() })
	return b
}

// metricsOf returns the metrics of the topic that a failed message was meant
// for, or failing that of the transform's own.
func (c *config) metricsOf(f connector.Failure) *metrics.Sink {
	own := c.Publisher.Resource()
	if c.OnlyDeadLetters {
		own = c.DeadLetterTopic
	}
	return accumulator.MetricsOf(f.Message.Topic, own)
}
