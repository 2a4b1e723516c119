package source

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// withClaim gives test, in fake time, a claim on one message that is not yet in
// its reader's ledger.
func withClaim(t *testing.T, test func(*reader, *claim, func() broker.Stats)) {
	synctest.Test(t, func(t *testing.T) {
		const topic, name = "projects/p/topics/ledger", "projects/p/subscriptions/ledger"
		b := broker.New()
		defer b.Close()
		_ = b.CreateTopic(topic)
		_ = b.CreateSubscription(&pubsubpb.Subscription{Name: name, Topic: topic})
		_ = b.Publish(context.Background(), topic, connector.Message{Data: []byte("x")})
		sub, err := subscriber.Open(subscriber.Config{Subscription: name, Connection: connector.Connection{Emulator: "ledger:1"}, DialOptions: []grpc.DialOption{b.DialOption()}})
		if err != nil {
			t.Fatal(err)
		}
		defer sub.Release()
		_, _ = sub.Take()
		synctest.Wait()
		batch, _ := sub.Take()
		r := &reader{ledger: &ledger{claims: map[string]*claim{}}}
		r.feeds = []*feed{{Subscriber: sub, reader: r, metrics: metrics.ForSource(name), duplicates: dedupe.New("id", time.Hour)}}
		test(r, &claim{feed: r.feeds[0], leases: []*subscriber.Lease{batch.Lease}, messages: 1, due: notDue}, func() broker.Stats {
			synctest.Wait()
			return b.Stats(name)
		})
	})
}

func TestABundleThatIsNeverFinalizedShowsAndPushesBack(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		r.ledger.add(c)
		<-time.After(commitPatience + time.Second)
		if metrics.Value(c.feed.metrics.OverdueBundles) != 1 || r.ledger.overdue(r, 0) != 1 || stats().Expired != 0 {
			t.Errorf("it is not overdue, or lost its lease: %+v", stats())
		}
		if !r.ledger.ack(c.id) || metrics.Value(c.feed.metrics.OverdueBundles) != 0 || stats().Acked != 1 {
			t.Errorf("a late commit did not clear it: %+v", stats())
		}
	})
}

func TestARunnerThatGoesBackGetsItsMessagesAgain(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		m := &connector.Message{ID: "1"}
		r.moveTo(start, 5)
		c.feed.duplicates.Seen(m, time.Now())
		r.ledger.add(c)
		if r.moveTo(5, 6); stats().Nacked != 0 {
			t.Fatal("the next turn was taken for a rewind")
		}
		r.moveTo(5, 7)
		if r.ledger.ack(c.id) || stats().Nacked != 1 || c.feed.duplicates.Seen(m, time.Now()) {
			t.Errorf("it can still be acked, or would be taken for a duplicate: %+v", stats())
		}
	})
}

func TestAnExportedClaimIsKeptUntilWellAfterItIsDue(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		c.due, c.exported = 1000, true
		r.ledger.add(c)
		r.ledger.overdue(r, 1000)
		<-time.After(2 * exportPatience)
		if r.ledger.overdue(r, 1001) != 0 || stats().Expired != 0 {
			t.Fatalf("it pushes back, or was let go early: %+v", stats())
		}
		<-time.After(2 * time.Minute)
		if r.ledger.awaitsCommit(r) || stats().Expired != 1 || stats().Acked != 0 {
			t.Errorf("it was not let go: %+v", stats())
		}
	})
}
