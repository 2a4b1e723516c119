package subscriber

import (
	"context"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	// deletedTopic is the topic of a subscription that has outlived its own.
	deletedTopic = "_deleted-topic_"
	// topicCheckEvery spares the small quota of look-ups.
	topicCheckEvery = 5 * time.Minute
)

// checkTopic is called when the subscription seems empty, with the lock held. A
// subscription whose topic was deleted stays empty for ever, and gives no error.
func (s *Subscriber) checkTopic(now time.Time) {
	if s.topicSettled || now.Before(s.topicCheckAt) {
		return
	}
	s.topicCheckAt = now.Add(topicCheckEvery)
	go func() {
		ctx, cancel := context.WithTimeout(s.life, callTimeout)
		defer cancel()
		subscription, err := s.client.GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: s.config.Subscription})
		deleted := subscription.GetTopic() == deletedTopic
		if deleted {
			logs.Warn("the subscription's topic was deleted, so no new message will come, even from a new topic of the same name: delete the subscription and create it again",
				"subscription", s.config.Subscription, "topic", deletedTopic)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.topicSettled = deleted || status.Code(err) == codes.PermissionDenied
	}()
}
