package publisher

import (
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
)

const (
	// contactTimeout is how long an endpoint has for its first answer: enough
	// for an emulator to start or a new pod to get credentials, and short
	// enough to show a wrong address at once.
	contactTimeout = 6 * time.Second
	contactPause   = 100 * time.Millisecond

	// lookUpTimeout leaves a new connection time for TLS and a token.
	lookUpTimeout = 4 * time.Second
)

// Check returns an error if the publisher's topic does not exist, or if its
// endpoint has never answered and does not now. Anything else, such as an
// outage, is for a publish to deal with.
func (p *Publisher) Check(ctx context.Context) error {
	topic := p.config.Topic
	if err := p.contact(ctx, topic); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if err := p.Missing(ctx, topic); err == nil || !p.config.CreateTopics {
		return err
	}
	if err := p.create(ctx, topic); errs.IsPermanent(err) {
		return err
	}
	return nil
}

// Missing returns an error only if the service says that topic does not exist.
func (p *Publisher) Missing(ctx context.Context, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if _, err := p.lookUp(ctx, topic); status.Code(err) == codes.NotFound && !health.IsFresh(topic, p.config.Connection) {
		return errs.Explain(err, topic, p.config.Connection)
	}
	return nil
}

// contact returns nil once the endpoint has answered anyone in this process.
// It asks with a small call, so that a large request on a slow link is not
// taken for a wrong address.
func (p *Publisher) contact(ctx context.Context, topic string) error {
	select {
	case p.contacting <- struct{}{}:
		defer func() { <-p.contacting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Calls that waited together give up together, but a later one tries afresh.
	if p.contactBy.IsZero() || time.Since(p.contactBy) > contactTimeout {
		p.contactBy = time.Now().Add(contactTimeout)
	}
	patient, cancel := context.WithDeadline(ctx, p.contactBy)
	defer cancel()

	var cause error
	for !p.watchdog.everAnswered() {
		switch {
		case !time.Now().Before(p.contactBy):
			return errs.NeverAnswered(cause, topic, p.config.Connection)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		mark := p.watchdog.begin()
		_, err := p.lookUp(patient, topic)
		if status.Code(err) == codes.ResourceExhausted {
			err = nil // The quota of administrative calls is small, and says nothing of publishes.
		}
		p.watchdog.end(mark, err)
		if isAnswer(err) {
			return nil
		}
		if cause == nil || status.Code(err) != codes.DeadlineExceeded {
			cause = err
		}
		_ = gax.Sleep(patient, contactPause) // The next round checks whether the time is up.
	}
	return nil
}

// tooEarly reports whether err can come from credentials or a topic so new that
// a retry will mend it.
func (p *Publisher) tooEarly(topic string, err error) bool {
	code := status.Code(err)
	return code == codes.Unauthenticated && time.Since(p.opened) < contactTimeout ||
		code == codes.NotFound && health.IsFresh(topic, p.config.Connection)
}

// lookUp fetches a topic. It may be denied, since a publisher's role does not
// cover it, but a denial still shows that the endpoint answers.
func (p *Publisher) lookUp(ctx context.Context, topic string) (*pubsubpb.Topic, error) {
	return pubsubpb.NewPublisherClient(p.conn).GetTopic(dial.Routed(ctx, "topic", topic), &pubsubpb.GetTopicRequest{Topic: topic})
}
