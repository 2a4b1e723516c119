package main

import (
	"context"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

// insertByGoogle is a batched write to PostgreSQL as one would write it on Google's
// client. A batch is acked after its commit, or nacked whole.
func insertByGoogle(ctx context.Context, subscriber *pubsub.Subscriber, url string) error {
	table := &job.Table{URL: url}
	if err := table.Setup(ctx); err != nil {
		return err
	}
	defer table.Close()

	// The queue holds all that flow control lets in, so no callback waits.
	queue, batches := make(chan *pubsub.Message, job.OutstandingMessages), make(chan []*pubsub.Message, job.Connections)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer close(queue)
	workers.Go(func() { gather(queue, batches) })
	for range job.Connections {
		workers.Go(func() {
			for batch := range batches {
				write(ctx, table, batch)
			}
		})
	}
	return subscriber.Receive(ctx, func(_ context.Context, m *pubsub.Message) { queue <- m })
}

// gather sends a batch when it is full, or its first message has waited long enough.
func gather(queue <-chan *pubsub.Message, batches chan<- []*pubsub.Message) {
	defer close(batches)
	for first := range queue {
		batch, due := append(make([]*pubsub.Message, 0, job.BatchSize), first), time.After(job.BatchWait)
		for open := true; open && len(batch) < job.BatchSize; {
			var m *pubsub.Message
			select {
			case m, open = <-queue:
			case <-due:
				open = false
			}
			if open {
				batch = append(batch, m)
			}
		}
		batches <- batch
	}
}

func write(ctx context.Context, table *job.Table, batch []*pubsub.Message) {
	messages := make([]connector.Message, len(batch))
	for i, m := range batch {
		messages[i] = connector.Message{ID: m.ID, Data: m.Data, Attributes: m.Attributes}
	}
	settle := (*pubsub.Message).Ack
	if _, err := table.Call(ctx, messages); err != nil {
		settle = (*pubsub.Message).Nack
	}
	for _, m := range batch {
		settle(m)
	}
}
