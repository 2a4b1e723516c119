package acks

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/beampubsub/beampubsub/internal/status"
)

// shown is how the status words each reason.
var shown = [reasons]status.Hold{
	Commit:     {Reason: "commit", WaitsFor: "the end of their bundle"},
	Call:       {Reason: "call", WaitsFor: "a call or a retry"},
	Publish:    {Reason: "publish", WaitsFor: "the answers to publishes"},
	Print:      {Reason: "print", WaitsFor: "their lines to be written"},
	SlowCall:   {Reason: "slow_call", WaitsFor: "a call or a retry that takes long"},
	Checkpoint: {Reason: "checkpoint", WaitsFor: "a checkpoint"},
	Watermark:  {Reason: "watermark", WaitsFor: "windows to close, and later steps to write"},
	File:       {Reason: "file", WaitsFor: "an archive's open file to be finished"},
	Unwanted:   {Reason: "unwanted", WaitsFor: "nothing: they are left in the subscription"},
}

// Status returns the unacked messages by what they wait for, and adds the ledger's problems to r.
func (l *Ledger) Status(r *status.Report) (u status.Unacked) {
	byReason, onTickets := shown, 0
	l.mu.Lock()
	leased := l.From.Census()
	for _, t := range l.tickets {
		onTickets += t.unsettled()
		for reason := range reasons {
			h := &byReason[reason]
			if h.Messages == 0 { // Tickets are in the order of their age.
				h.Oldest = t.issued
			}
			h.Messages += int64(t.held(reason))
		}
	}
	// A batch gets its place on a ticket only once it has been through the steps.
	unread := status.Hold{Reason: "read", WaitsFor: "the steps to take them", Messages: int64(leased.Live - onTickets), Oldest: leased.FirstBuffered}
	if leased.Live-onTickets > leased.Buffered {
		unread.Oldest = leased.LastTaken
	}
	l.mu.Unlock()
	acking := status.Hold{Reason: "ack", WaitsFor: "Pub/Sub to confirm their acks", Messages: int64(leased.Acking), Oldest: leased.FirstAcking}

	u = status.Unacked{Messages: int64(leased.Live + leased.Acking), Oldest: leased.First.UTC()}
	for _, h := range slices.Concat([]status.Hold{unread}, byReason[:], []status.Hold{acking}) {
		if h.Oldest = cmp.Or(h.Oldest, r.Time).UTC(); h.Messages > 0 {
			u.Holds = append(u.Holds, h)
		}
	}
	if h := byReason[Checkpoint]; h.Messages > 0 && r.Time.Sub(h.Oldest) >= commitPatience {
		r.Add(status.Problem{
			Kind: status.NoCheckpoint, Since: h.Oldest, Subscription: l.From.Name(),
			What: fmt.Sprintf("No checkpoint has completed for %s, so no message of %s is acked. On Flink, see that checkpoints are on, and why they fail.", status.Span(r.Time.Sub(h.Oldest)), l.From.Name()),
		})
	}
	return u
}
