package sink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// deadLetters are the records of one bundle.
type deadLetters struct {
	records *accumulator.Bundle
	byTopic map[*metrics.Sink]int
}

func (d *deadLetters) add(ctx context.Context, c *config, f connector.Failure) error {
	if d.records == nil {
		p, err := c.openDeadLetterPublisher(ctx)
		if err != nil {
			return err
		}
		d.records, d.byTopic = beginBundle(ctx, p, accumulator.Wants{}), map[*metrics.Sink]int{}
	}
	record := deadletter.Encode(f, time.Now())
	if _, err := limits.Check(c.DeadLetterTopic, &record); err != nil {
		return errs.Permanent(fmt.Errorf("a message with %d bytes of data is too large for dead-letter topic %s, since its record must fit in %d bytes; "+
			"it was %s (%.300q): mend that cause, make such messages smaller before the sink, or take them from the Failed output instead",
			len(f.Message.Data), c.DeadLetterTopic, limits.RequestBytes, f.Reason, f.Detail))
	}
	d.byTopic[c.metricsOf(f)]++
	return explainDeadLetter(d.records.Append(ctx, &record, nil, nil))
}

// wait returns how many records there were, once all are published.
func (d *deadLetters) wait(ctx context.Context) (count int, err error) {
	if d.records == nil {
		return 0, nil
	}
	if err := d.records.Wait(ctx); err != nil {
		return 0, explainDeadLetter(err)
	}
	for topic, n := range d.byTopic {
		topic.DeadLettered.Add(float64(n))
		count += n
	}
	*d = deadLetters{}
	return count, nil
}

func explainDeadLetter(err error) error {
	if poison, ok := errors.AsType[*accumulator.PoisonError](err); ok {
		return errs.Permanent(fmt.Errorf("dead-letter topic %s refused a record (%.1000s): use a topic without a schema", poison.Topic, poison.Failure.Detail))
	}
	if err != nil {
		return fmt.Errorf("cannot write dead letters: %w", err)
	}
	return nil
}
