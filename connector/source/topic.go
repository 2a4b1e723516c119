package source

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

func temporaryID(topic string) string {
	return fmt.Sprintf("%s%.200s-%s", metrics.TemporaryPrefix, names.ID(topic), strings.ToLower(rand.Text()[:12]))
}

// Subscriptions implements [ackplan.Source].
func (fn *readFn) Subscriptions() (all []statedir.Subscription) {
	cfg := &fn.Config
	for _, in := range cfg.Inputs {
		s := statedir.Subscription{Endpoint: errs.Address(cfg.Connection), Name: in.Subscription, EndsWhenIdle: cfg.StopWhenIdle > 0 && cfg.StopAfter == 0}
		if in.Temporary {
			s.Topic = in.Create.Topic
		}
		all = append(all, s)
	}
	return all
}

// Resuming implements [ackplan.Source].
func (fn *readFn) Resuming(earlier map[string]string) ackplan.Source {
	resumed := *fn
	resumed.Config.Inputs = slices.Clone(fn.Config.Inputs)
	for i, in := range fn.Config.Inputs {
		resumed.Config.Inputs[i].Subscription = cmp.Or(earlier[in.Subscription], in.Subscription)
	}
	return &resumed
}

// Finish implements [ackplan.Source].
func (fn *readFn) Finish(ctx context.Context, kept []string) error {
	var failures []error
	for _, in := range fn.Config.Inputs {
		if !in.Temporary || slices.Contains(kept, in.Subscription) {
			continue
		}
		err := administer(ctx, fn.Config.Connection, in.Subscription, func(ctx context.Context, client pubsubpb.SubscriberClient) error {
			_, err := client.DeleteSubscription(ctx, &pubsubpb.DeleteSubscriptionRequest{Subscription: in.Subscription})
			return err
		})
		if err != nil && status.Code(err) != codes.NotFound {
			failures = append(failures, fmt.Errorf("a temporary subscription is left to expire by itself: %w", errs.Explain(err, in.Subscription, fn.Config.Connection)))
		}
	}
	return errors.Join(failures...)
}
