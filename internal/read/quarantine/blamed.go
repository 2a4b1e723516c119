package quarantine

import (
	"context"
	"fmt"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/deadletters"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read/acks"
)

// mostDeliveryAttempts is the most that a dead-letter policy can allow.
const mostDeliveryAttempts = 100

// getRidOf is for a message that is to blame for its failures.
func (q *Quarantine) getRidOf(ctx context.Context, s *suspectInHand, detail string) error {
	m, topic := s.batch.Messages[0], q.deadLetters.Topic
	if topic == "" {
		return q.leaveToPolicy(s, detail)
	}
	_, hold := s.from.Issue(s.batch, acks.Publish)
	letters := deadletters.Group{Key: q.key, Settings: q.deadLetters}
	defer letters.End()
	err := letters.Add(ctx, connector.Failure{Message: m, Reason: connector.Unprocessable, Detail: detail}, metrics.ForSink(topic))
	if err == nil {
		_, err = letters.Wait(ctx)
	}
	if hold.End(err == nil); err != nil {
		return fmt.Errorf("message %q: %w", m.ID, err)
	}
	q.suspects.forget(s.id())
	logs.Warn("a message failed twice, and went to the dead-letter topic", "subscription", m.Subscription, "message", m.ID, "topic", topic, "why", detail)
	return nil
}

// leaveToPolicy hands a message back each time that it comes, until the service forwards it.
func (q *Quarantine) leaveToPolicy(s *suspectInHand, detail string) error {
	m := s.batch.Messages[0]
	s.from.Refuse(s.batch)
	if m.DeliveryAttempt > 2*mostDeliveryAttempts {
		return errs.Permanent(fmt.Errorf("message %q of %s fails (%s), and its dead-letter policy has not forwarded it after %d attempts: grant Pub/Sub's service account the roles that the policy needs, or give the read source.DeadLetterTopic",
			m.ID, m.Subscription, detail, m.DeliveryAttempt))
	}
	if before, found := q.suspects.with(s.id(), func(m *suspect) { m.handedBack = true }); found && !before.handedBack {
		logs.Warn("a message failed twice, and is left to the subscription's dead-letter policy", "subscription", m.Subscription, "message", m.ID, "why", detail)
	}
	return nil
}
