package acks

import (
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

func withPlainRig(t *testing.T, test func(*rig)) { withRig(t, new(pubsubpb.Subscription), nil, test) }

func TestATicketLivesUntilItsAckIsAnswered(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		_, hold := r.Issue(r.read("1"), Publish)
		refusal := r.broker.Inject(broker.Rule{Method: broker.Acknowledge, Refuse: codes.Unavailable})
		hold.Release()
		if r.pass(time.Minute); len(r.tickets) != 1 || r.stats().Expired != 0 {
			t.Errorf("%d tickets, and %+v", len(r.tickets), r.stats())
		}
		refusal.Heal()
		if r.pass(time.Minute); len(r.tickets) != 0 || r.stats().Acked != 1 {
			t.Errorf("%d tickets, and %+v", len(r.tickets), r.stats())
		}
	})
}

func TestAFailureHandsBackLaterTicketsAndSparesEarlierOnes(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		_, earlier := r.Issue(r.read("1"), Publish)
		_, failing := r.Issue(r.read("2"), Publish)
		_, later := r.Issue(r.read("3"), Publish)
		failing.Fail()
		Release(earlier, later)
		if r.pass(2 * time.Second); r.stats().Acked != 1 || r.stats().Nacked != 2 || !r.Failed() {
			t.Errorf("got %+v", r.stats())
		}
	})
}

func TestWhatWasHandedBackIsNoDuplicateWhenItComesAgain(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		messages := r.read("1")
		for range 2 {
			turn := newTurn()
			turn.BeginBatch(r.Ledger)
			if turn.Next(); turn.IsDuplicate(&messages.Messages[0], time.Now()) {
				t.Fatal("it was left out")
			}
			turn.EndBatch(messages)
			r.StartOver()
			messages = r.next()
		}
	})
}

func TestOnlyAHoldInMemoryCountsAgainstFlowControl(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		inMemory := func() bool { return metrics.Value(metrics.ForSource(subscription).HeldBytes) > 0 }
		ticket, publish := r.Issue(r.read("1"), Publish)
		file := ticket.Hold(File)
		if !inMemory() || r.Held(Publish) != 1 || r.Held(File) != 1 {
			t.Error("its holds are not counted")
		}
		if publish.Release(); inMemory() || r.Held(Publish) != 0 || r.stats().Acked != 0 {
			t.Errorf("it should wait outside flow control: %+v", r.stats())
		}
		if file.Release(); r.stats().Acked != 1 {
			t.Errorf("got %+v", r.stats())
		}
	})
}

func TestACheckpointThatNeverComesShowsAndPushesBack(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		gauge := metrics.ForSource(subscription).OverdueBundles
		_, hold := r.Issue(r.read("1"), Checkpoint)
		if r.Overdue() != 0 {
			t.Error("it is overdue at once")
		}
		if r.pass(commitPatience + time.Second); r.Overdue() != 1 || metrics.Value(gauge) != 1 || r.stats().Expired != 0 {
			t.Errorf("it is not overdue, or lost its lease: %+v", r.stats())
		}
		if hold.Release(); r.Overdue() != 0 || metrics.Value(gauge) != 0 || r.stats().Acked != 1 {
			t.Errorf("a late checkpoint did not clear it: %+v", r.stats())
		}
	})
}

func TestAPostponedHoldWaitsForItsSecondTime(t *testing.T) {
	withPlainRig(t, func(r *rig) {
		dues := &Dues{Postpone: func(passed mtime.Time) mtime.Time { return passed + 500 }}
		turn, batch := newTurn(), r.read("1")
		turn.BeginBatch(r.Ledger)
		turn.Next()
		turn.DueAt(1000)
		turn.EndBatch(batch)
		dues.Add(turn)
		turn.commit.Release()
		for _, watermark := range []mtime.Time{999, 1000, 1499, 1500} {
			if dues.WrittenThrough(watermark); (r.stats().Acked == 1) != (watermark == 1500) {
				t.Errorf("at %d: %+v", watermark, r.stats())
			}
		}
	})
}
