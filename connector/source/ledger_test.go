package source

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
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
		test(r, &claim{feed: r.feeds[0], leases: []*subscriber.Lease{batch.Lease}, size: load{messages: 1}, due: notDue}, func() broker.Stats {
			synctest.Wait()
			return b.Stats(name)
		})
	})
}

func pushback(r *reader, watermark mtime.Time) int {
	uncommitted, passed := r.ledger.unacked(r, watermark)
	return uncommitted.messages + passed.messages
}

func TestAClaimNeedsBothItsCommitAndItsReceipt(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		c.due, c.awaitsCommit, c.awaitsReceipt = 1000, true, true
		r.ledger.add(c)
		r.ledger.update(c.id, committed)
		if r.ledger.writtenThrough(999); stats().Acked != 0 {
			t.Fatal("it was acked before it was due")
		}
		c.awaitsCommit = true
		if progressed := r.ledger.writtenThrough(1000); progressed || stats().Acked != 0 {
			t.Fatal("it was acked before its bundle was committed")
		}
		if r.ledger.update(c.id, committed); stats().Acked != 1 || !r.ledger.writtenThrough(1001) {
			t.Error("it was not acked")
		}
	})
}

func TestTheMessagesOfADroppedFinalizationComeAgain(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		r.moveTo(start, 5)
		c.awaitsCommit = true
		r.ledger.add(c)
		(&turn{reader: r, claims: map[claimKey]*claim{{}: c}}).abandoned()
		if r.moveTo(5, 6); stats().Nacked != 1 || r.ledger.holdsAny(r) {
			t.Errorf("the claim stays: %+v", stats())
		}
	})
}

func TestABundleThatIsNeverFinalizedShowsAndPushesBack(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		r.ledger.add(c)
		<-time.After(commitPatience + time.Second)
		if metrics.Value(c.feed.metrics.OverdueBundles) != 1 || pushback(r, 0) != 1 || stats().Expired != 0 {
			t.Errorf("it is not overdue, or lost its lease: %+v", stats())
		}
		if !r.ledger.update(c.id, committed) || metrics.Value(c.feed.metrics.OverdueBundles) != 0 || stats().Acked != 1 {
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
		if r.ledger.update(c.id, committed) || stats().Nacked != 1 || c.feed.duplicates.Seen(m, time.Now()) {
			t.Errorf("it can still be acked, or would be taken for a duplicate: %+v", stats())
		}
	})
}

func TestAnExportedClaimIsKeptUntilWellAfterItIsDue(t *testing.T) {
	withClaim(t, func(r *reader, c *claim, stats func() broker.Stats) {
		c.due, c.exported, c.awaitsReceipt = 1000, true, true
		r.ledger.add(c)
		pushback(r, 1000)
		<-time.After(2 * exportPatience)
		if pushback(r, 1001) != 0 || stats().Expired != 0 {
			t.Fatalf("it pushes back, or was let go early: %+v", stats())
		}
		<-time.After(2 * time.Minute)
		if r.ledger.holdsAny(r) || stats().Expired != 1 || stats().Acked != 0 {
			t.Errorf("it was not let go: %+v", stats())
		}
	})
}
