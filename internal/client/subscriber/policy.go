package subscriber

import (
	"cmp"
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
)

// The service's bounds on a subscription's policies.
const (
	// LongestBackoff is also the default of a retry policy.
	LongestBackoff = 10 * time.Minute
	fewestAttempts = 5
)

// Policy says what the service does with a message that is handed back.
type Policy struct {
	// Known is false until the service has answered, and for ever if the account may not look.
	Known bool
	// Backoff is the longest that it waits before it delivers the message again.
	Backoff time.Duration
	// Attempts is the most deliveries under a dead-letter policy. Unless Known,
	// it is the lowest limit that a policy can have.
	Attempts int
}

// Policy returns what is known so far, and does not block. Its first call asks
// the service.
func (s *Subscriber) Policy() Policy {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.policy == nil {
		s.policy = &Policy{Attempts: fewestAttempts}
		go s.askPolicy()
	}
	return *s.policy
}

func (s *Subscriber) askPolicy() {
	for backoff := reconnectBackoff(); ; {
		subscription, err := s.lookUp()
		if err == nil {
			p := Policy{Known: true, Attempts: cmp.Or(int(subscription.GetDeadLetterPolicy().GetMaxDeliveryAttempts()), fewestAttempts)}
			if retry := subscription.GetRetryPolicy(); retry != nil {
				p.Backoff = cmp.Or(retry.GetMaximumBackoff().AsDuration(), LongestBackoff)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.policy = &p
		}
		if err == nil || !mayPass(err) || gax.Sleep(s.life, backoff.Pause()) != nil {
			return
		}
	}
}

func (s *Subscriber) lookUp() (*pubsubpb.Subscription, error) {
	ctx, cancel := context.WithTimeout(s.life, callTimeout)
	defer cancel()
	return s.client.GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: s.config.Subscription})
}
