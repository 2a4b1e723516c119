// Package deadletters publishes the records of failed messages, for the sink and for the read.
package deadletters

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// Publisher is a transform's own for dead letters, so that they never wait for
// the budget that their messages hold.
type Publisher struct{ *publisher.Publisher }

// Open returns the worker's one publisher of dead letters for the transform that has key.
func Open(ctx context.Context, key string, settings publisher.Config) (Publisher, error) {
	return worker.Open(ctx, key, residue.DeadLetterPublisher, settings.Topic, func() (Publisher, error) {
		settings.Tracer = tracing.From(ctx)
		p, err := publisher.Open(settings)
		return Publisher{p}, err
	})
}

// Group is dead letters that are awaited together. It must be ended with End.
type Group struct {
	// Key and Settings are given to [Open] at the first letter.
	Key      string
	Settings publisher.Config

	records *accumulator.Group
	counted map[*metrics.Sink]int
}

// Add publishes the record of f, and counts it in a topic's metrics once that is done.
func (g *Group) Add(ctx context.Context, f connector.Failure, counted *metrics.Sink) error {
	if g.records == nil {
		p, err := Open(ctx, g.Key, g.Settings)
		if err != nil {
			return err
		}
		g.records, g.counted = p.Begin(accumulator.Wants{}), map[*metrics.Sink]int{}
	}
	record := deadletter.Encode(f, time.Now())
	if _, err := limits.Check(g.Settings.Topic, &record); err != nil {
		return errs.Permanent(fmt.Errorf("a message with %d bytes of data is too large for dead-letter topic %s, since its record must fit in %d bytes; "+
			"it was %s (%.300q): mend that cause, make such messages smaller before the sink, or take them from the Failed output instead",
			len(f.Message.Data), g.Settings.Topic, limits.RequestBytes, f.Reason, f.Detail))
	}
	if tracing.From(ctx) != nil {
		tracing.CarriedBy(f.Message.Attributes).Into(record.Attributes)
	}
	g.counted[counted]++
	return explain(g.records.Append(ctx, &record, nil, nil))
}

// Wait returns how many records there were, once all are published.
func (g *Group) Wait(ctx context.Context) (count int, err error) {
	if g.records == nil {
		return 0, nil
	}
	if err := g.records.Wait(ctx); err != nil {
		return 0, explain(err)
	}
	for topic, n := range g.counted {
		topic.DeadLettered.Add(float64(n))
		count += n
	}
	return count, nil
}

// End does not block.
func (g *Group) End() {
	if g.records != nil {
		g.records.End()
	}
}

func explain(err error) error {
	if poison, ok := errors.AsType[*accumulator.PoisonError](err); ok {
		return errs.Permanent(fmt.Errorf("dead-letter topic %s refused a record (%.1000s): use a topic without a schema", poison.Topic, poison.Failure.Detail))
	}
	if err != nil {
		return fmt.Errorf("cannot write dead letters: %w", err)
	}
	return nil
}
