package source

import (
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/residue"
)

// mostDeliveryAttempts is the most that a dead-letter policy can allow.
const mostDeliveryAttempts = 100

// DeadLetterTopic gives a place to a message on which a step that is fused with
// the read fails twice, the second time alone. It is published there as the
// record that sink.WriteDeadLetters writes, and acked, and the job runs on.
// topic is a full name.
//
// Each failure restarts the job, so this is a safety net. A call that often fails
// belongs in process.Map.
func DeadLetterTopic(topic string) Option {
	return Option{"DeadLetterTopic", func(cfg *config) (err error) { cfg.DeadLetterTopic, err = names.Topic("", topic); return err }}
}

// deadLetter gets rid of a message that is to blame for its failures.
func (t *turn) deadLetter(a *aside, detail string) error {
	m, topic := a.batch.Messages[0], t.fn.Config.DeadLetterTopic
	if topic == "" {
		return t.leaveToPolicy(a, detail)
	}
	settings := publisher.Config{Connection: t.fn.Config.Connection, Topic: topic, Tracer: tracing.From(t.ctx)}
	p, err := worker.Open(t.ctx, t.fn.Key+"/dead-letters", residue.DeadLetterPublisher, topic, func() (*publisher.Publisher, error) { return publisher.Open(settings) })
	if err != nil {
		return err
	}
	b := p.Begin(accumulator.Wants{})
	defer b.End()
	record := deadletter.Encode(connector.Failure{Message: m, Reason: connector.Unprocessable, Detail: detail}, time.Now())
	if err = b.Append(t.ctx, &record, nil, nil); err == nil {
		err = b.Wait(t.ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot write the dead letter of message %q: %w", m.ID, err)
	}
	a.feed.Ack(a.batch.Lease)
	t.suspects.forget(a.id())
	t.bundle.Progress()
	metrics.ForSink(topic).DeadLettered.Inc()
	logs.Warn("a message failed twice, and went to the dead-letter topic", "subscription", m.Subscription, "message", m.ID, "topic", topic, "why", detail)
	return nil
}

// leaveToPolicy hands a message back each time that it comes, until the service forwards it.
func (t *turn) leaveToPolicy(a *aside, detail string) error {
	m := a.batch.Messages[0]
	a.feed.Nack(a.batch.Lease)
	if m.DeliveryAttempt > 2*mostDeliveryAttempts {
		return errs.Permanent(fmt.Errorf("message %q of %s fails (%s), and its dead-letter policy has not forwarded it after %d attempts: grant Pub/Sub's service account the roles that the policy needs, or give the read source.DeadLetterTopic",
			m.ID, m.Subscription, detail, m.DeliveryAttempt))
	}
	if t.suspects.firstHandBack(a.id()) {
		logs.Warn("a message failed twice, and is left to the subscription's dead-letter policy", "subscription", m.Subscription, "message", m.ID, "why", detail)
	}
	return nil
}
