package broker_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// Whatever a client does with its leases, every message is acked in the end, and
// a key's deliveries never skip one.
func TestRandomClient(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			inBubble(t, &pb.Subscription{EnableMessageOrdering: seed%4 > 0}, func(h *harness) {
				runRandomClient(h, rand.New(rand.NewPCG(seed, 0)), seed%4 > 0)
			})
		})
	}
}

func runRandomClient(h *harness, random *rand.Rand, ordered bool) {
	type identity struct {
		key    string
		number int
	}
	published, last := map[string]int{}, map[string]int{}
	unacked := map[identity]bool{}
	var held []string
	messageOf := map[string]identity{}

	pull := func(n int) {
		var response pb.PullResponse
		//nolint:staticcheck // The broker's immediate answer is exact.
		h.check(h.Do(h.Context(), broker.Pull, &pb.PullRequest{Subscription: sub, MaxMessages: int32(n), ReturnImmediately: true}, &response))
		for _, m := range response.ReceivedMessages {
			number, _ := strconv.Atoi(string(m.Message.Data))
			id := identity{m.Message.OrderingKey, number}
			if ordered && number > last[id.key]+1 {
				h.Fatalf("key %q went from %d to %d", id.key, last[id.key], number)
			}
			last[id.key], messageOf[m.AckId], unacked[id] = number, id, true
			held = append(held, m.AckId)
		}
	}
	ack := func(ackID string) {
		before := h.Stats(sub).Acked
		h.check(h.Do(h.Context(), broker.Acknowledge, &pb.AcknowledgeRequest{Subscription: sub, AckIds: []string{ackID}}, nil))
		if h.Stats(sub).Acked > before {
			delete(unacked, messageOf[ackID])
		}
	}

	for range 300 {
		switch step := random.IntN(10); {
		case step < 3:
			key := strconv.Itoa(random.IntN(3))
			published[key]++
			unacked[identity{key, published[key]}] = true
			h.publish(key, strconv.Itoa(published[key]))
		case step < 5 || len(held) == 0:
			pull(1 + random.IntN(8))
		case step < 8:
			i := max(0, len(held)-1-random.IntN(8))
			ack(held[i])
			held = slices.Delete(held, i, i+1)
		case step < 9:
			h.check(h.Do(h.Context(), broker.ModifyAckDeadline, &pb.ModifyAckDeadlineRequest{
				Subscription: sub, AckIds: held[max(0, len(held)-1-random.IntN(8)):][:1], AckDeadlineSeconds: 7 * random.Int32N(3),
			}, nil))
		default:
			// Never onto a deadline, where the broker's timer would race with the next step.
			time.Sleep(time.Duration(random.IntN(8))*time.Second + time.Millisecond)
		}
	}
	h.ExpireLeases(sub)
	held = nil
	pull(1000)
	for _, ackID := range held {
		ack(ackID)
	}
	if stats := h.Stats(sub); len(unacked) > 0 || stats.Backlog != 0 || stats.Outstanding != 0 {
		h.Errorf("never acked: %v; %+v", unacked, stats)
	}
}
