package acks

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

const topic, subscription = "projects/p/topics/orders", "projects/p/subscriptions/orders"

// rig is a ledger, its subscriber and their broker, in fake time.
type rig struct {
	*Ledger
	t      *testing.T
	broker *broker.Broker
}

var rigs int

func withRig(t *testing.T, sub *pubsubpb.Subscription, options []grpc.DialOption, test func(*rig)) {
	rigs++
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, broker: broker.New()}
		defer r.broker.Close()
		sub.Name, sub.Topic = subscription, topic
		r.must(r.broker.CreateTopic(topic))
		r.must(r.broker.CreateSubscription(sub))
		from, err := subscriber.Open(subscriber.Config{
			Subscription: subscription, Connection: connector.Connection{Emulator: fmt.Sprintf("broker%d:1", rigs)},
			MaxMessages: 200, DialOptions: append(options, r.broker.DialOption()),
		})
		r.must(err)
		defer r.pass(time.Minute) // gRPC's own goroutines take a while to end.
		defer from.Release()
		r.Ledger = &Ledger{From: from, Duplicates: dedupe.New("id", time.Hour)}
		defer r.Close()
		test(r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func (r *rig) stats() broker.Stats {
	synctest.Wait()
	return r.broker.Stats(subscription)
}

func (r *rig) take() subscriber.Batch {
	batch, err := r.From.Take()
	r.must(err)
	return batch
}

// read publishes a message with an ID, and returns it once it has come.
func (r *rig) read(id string) subscriber.Batch {
	r.must(r.broker.Publish(context.Background(), topic, connector.Message{Attributes: map[string]string{"id": id}}))
	return r.next()
}

func (r *rig) next() subscriber.Batch {
	for {
		if batch := r.take(); len(batch.Messages) > 0 {
			return batch
		}
		r.pass(time.Second)
	}
}

// newTurn returns a turn whose commit the test ends.
func newTurn() *Turn {
	return &Turn{Bundle: &Bundle{commit: newHold(Commit)}, running: new(worker.Bundle), latest: map[*Ledger]*Ticket{}}
}
