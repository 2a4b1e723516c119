package sink

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// DeadLetter is what a dead-letter record holds: a failure, and when it happened.
type DeadLetter struct {
	connector.Failure
	FailedAt time.Time
}

func init() {
	beam.RegisterType(reflect.TypeFor[DeadLetter]())
	register.Function1x2(DecodeDeadLetter) // So that source.Decode takes it as it is.
}

// DecodeDeadLetter reads a record that [DeadLetterTopic] or [WriteDeadLetters]
// published, in this version or an earlier one. The result shares the record's data.
func DecodeDeadLetter(record connector.Message) (DeadLetter, error) {
	decoded, err := deadletter.Decode(record)
	return DeadLetter(decoded), err
}

// deadLetters are the records of one bundle.
type deadLetters struct {
	records *accumulator.Group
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
			"it was %s (%.300q): mend that cause, %s",
			len(f.Message.Data), c.DeadLetterTopic, limits.RequestBytes, f.Reason, f.Detail,
			errs.Setting("make such messages smaller before the sink, or take them from the Failed output instead", "or relay them to a topic that accepts them")))
	}
	if tracing.From(ctx) != nil {
		tracing.CarriedBy(f.Message.Attributes).Into(record.Attributes)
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
