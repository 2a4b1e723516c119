package main

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// openWindow is the counts of one window, and the messages to ack once those are published.
type openWindow struct {
	counts map[string]int64
	held   []*pubsub.Message
}

// countByGoogle is a windowed count as one would write it on Google's client. It
// has no watermark: a window closes by the clock, a second after its end.
func countByGoogle(ctx context.Context, subscriber *pubsub.Subscriber, publisher *pubsub.Publisher, size time.Duration) error {
	// The client counts held messages against its limits, which would stall it.
	subscriber.ReceiveSettings.MaxOutstandingMessages, subscriber.ReceiveSettings.MaxOutstandingBytes = -1, -1
	var mu sync.Mutex
	windows := map[time.Time]*openWindow{}
	return subscriber.Receive(ctx, func(_ context.Context, m *pubsub.Message) {
		start := m.PublishTime.Truncate(size)
		mu.Lock()
		defer mu.Unlock()
		w := windows[start]
		if w == nil {
			w = &openWindow{counts: map[string]int64{}}
			windows[start] = w
			time.AfterFunc(max(time.Until(start.Add(size)), 0)+time.Second, func() {
				mu.Lock()
				delete(windows, start)
				mu.Unlock()
				w.publish(ctx, publisher, start, size)
			})
		}
		w.counts[m.Attributes[job.KeyAttribute]]++
		w.held, m.Data, m.Attributes = append(w.held, m), nil, nil
	})
}

func (w *openWindow) publish(ctx context.Context, publisher *pubsub.Publisher, start time.Time, size time.Duration) {
	var results []*pubsub.PublishResult
	part := strconv.FormatInt(time.Now().UnixNano(), 36) // A late message opens its window again.
	for key, count := range w.counts {
		row, _ := json.Marshal(job.Row{Key: key, WindowStart: start, WindowEnd: start.Add(size), Count: count, WindowPart: part})
		results = append(results, publisher.Publish(ctx, &pubsub.Message{Data: row}))
	}
	settle := (*pubsub.Message).Ack
	for _, result := range results {
		if _, err := result.Get(ctx); err != nil {
			settle = (*pubsub.Message).Nack
		}
	}
	for _, m := range w.held {
		settle(m)
	}
}
