package pubsubtest_test

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"cloud.google.com/go/pubsub/v2"
	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/option"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

// googleClientRoundTrip has a peer that shares no code with the broker.
func googleClientRoundTrip(s *scene) {
	client, err := pubsub.NewClient(s.ctx, pubsubtest.Project, option.WithGRPCConn(s.conn))
	s.check(err)
	config, err := s.GetSubscription(s.ctx, &pb.GetSubscriptionRequest{Subscription: s.sub})
	s.check(err)

	const keys, each = 4, 25
	want := map[string][]string{}
	publisher := client.Publisher(s.topic)
	publisher.EnableMessageOrdering = true
	for i := range keys * each {
		key, payload := fmt.Sprint("key", i%keys), fmt.Sprintf("%03d", i)
		want[key] = append(want[key], payload)
		publisher.Publish(s.ctx, &pubsub.Message{Data: []byte(payload), OrderingKey: key})
	}
	publisher.Stop()

	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	var mu sync.Mutex
	got := map[string][]string{}
	var results []*pubsub.AckResult
	s.check(client.Subscriber(s.sub).Receive(ctx, func(_ context.Context, m *pubsub.Message) {
		mu.Lock()
		defer mu.Unlock()
		got[m.OrderingKey] = append(got[m.OrderingKey], string(m.Data))
		if results = append(results, m.AckWithResult()); len(results) == keys*each {
			go func(results []*pubsub.AckResult) {
				defer stop()
				for _, result := range results {
					if _, err := result.Get(ctx); err != nil {
						s.Errorf("ack: %v", err)
						return
					}
				}
			}(results)
		}
	}))
	if !config.EnableMessageOrdering {
		for _, payloads := range got {
			slices.Sort(payloads)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.Error(diff)
	}
	s.await(func() bool { return s.stats().Backlog == 0 })
}
