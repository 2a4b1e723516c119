package integration

import (
	"testing"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The schedules meet this only by chance: a key with many batches waiting
// behind one that fails.
func TestRetriedBatchesKeepTheirPlace(t *testing.T) {
	t.Parallel()
	s := newScene(t, setting{job: orderedRelay, keys: 2})
	p := s.start(roomyBudget, "--batch-messages", "5")
	for _, code := range retryable {
		refusal := s.Refuse(pubsubtest.Publish, code, pubsubtest.Times(2))
		loss := s.DropReply(pubsubtest.Publish, pubsubtest.Times(1))
		s.send(300)
		if b := s.settle(); b.OutOfOrder > 0 {
			t.Fatalf("messages were overtaken after %v: %+v", code, b)
		}
		if refusal.Hits() != 2 || loss.Hits() != 1 {
			t.Fatalf("%v: the faults hit %d and %d calls", code, refusal.Hits(), loss.Hits())
		}
	}
	p.terminateCleanly()
}
