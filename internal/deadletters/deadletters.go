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
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// Publisher publishes one transform's dead letters. It is apart from the sink's
// publisher, so that letters never wait for the budget that their messages hold.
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

// Add publishes the dead letter of f, and counts it in a topic's metrics once that is done.
func (g *Group) Add(ctx context.Context, f connector.Failure, counted *metrics.Sink) error {
	if g.records == nil {
		p, err := Open(ctx, g.Key, g.Settings)
		if err != nil {
			return err
		}
		g.records, g.counted = p.Begin(accumulator.Wants{}), map[*metrics.Sink]int{}
	}
	record, bare, err := deadletter.For(g.Settings.Topic, f, time.Now())
	if err != nil {
		return tooLarge(g.Settings.Topic, f, err)
	}
	if bare {
		logs.Warn("a failed message is too large for a dead-letter record, so it goes to the dead-letter topic bare", "topic", g.Settings.Topic,
			"subscription", f.Message.Subscription, "message", f.Message.ID, "meantFor", f.Message.Topic, "reason", f.Reason, "why", fmt.Sprintf("%.1000s", f.Detail))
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

// End ends the group, without blocking.
func (g *Group) End() {
	if g.records != nil {
		g.records.End()
	}
}

func tooLarge(topic string, f connector.Failure, why error) error {
	fix := "mend that cause, make such messages smaller before the sink, or take them from the Failed output instead"
	// A request holds its topic's name, so a message may fill one to a topic with a shorter name.
	if _, _, err := deadletter.For("projects/p/topics/abc", f, time.Now()); err == nil {
		fix = "use a dead-letter topic whose full name is no longer than that of the topic that the message came from"
	}
	return errs.Permanent(fmt.Errorf("a message with %d bytes of data is too large for dead-letter topic %s (%w); it was %s (%.300q): %s",
		len(f.Message.Data), topic, why, f.Reason, f.Detail, fix))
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
