package acks

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

// orderedPatience is how long a write may put off an ack on an ordered
// subscription. The service withholds a key's next messages for as long.
const orderedPatience = time.Second

// A Turn is the read's side of a [Bundle]. It puts what a reader emits on tickets,
// one for each subscription, which start with the holds of the read's [Rule].
type Turn struct {
	*Bundle
	// Steps has the steps that are fused with the read, by their transform IDs.
	Steps map[string]Step
	// Readmit places a message again that was withdrawn from its windows.
	Readmit func(*Ledger, *connector.Message) Readmission

	running *worker.Bundle
	latest  map[*Ledger]*Ticket
	// current is the message that Next has come to.
	current span
	emitted int
	dues    []due
}

// BeginTurn starts a reader's turn. It must come before anything is emitted, since a
// step fails by panicking through emit.
func BeginTurn(running *worker.Bundle, reader string) *Turn {
	b := Of(running)
	if b.Reader = reader; b.commit == nil {
		b.awaitCommit(running)
	}
	b.turn = &Turn{Bundle: b, running: running, latest: map[*Ledger]*Ticket{}}
	return b.turn
}

// BeginBatch comes before the messages of a batch of l's, and EndBatch must follow.
func (t *Turn) BeginBatch(l *Ledger) {
	ticket := t.latest[l]
	if ticket == nil || ticket.first+int64(ticket.size.Messages) != l.read {
		ticket = l.newTicket()
		t.tickets, t.latest[l] = append(t.tickets, ticket), ticket
		t.commit.extend(span{ticket, 0, whole})
	}
	t.current = span{ticket, ticket.size.Messages, ticket.size.Messages}
	t.Ordered = t.Ordered || l.From.Ordered()
}

// Next moves on to the batch's next message.
func (t *Turn) Next() { t.current.from, t.current.to = t.current.to, t.current.to+1 }

// IsDuplicate is [Ticket.IsDuplicate] for m, the current message.
func (t *Turn) IsDuplicate(m *connector.Message, now time.Time) bool {
	return t.current.ticket.IsDuplicate(t.current.from, m, now)
}

// Announce tells the steps that the current message is about to be emitted. The
// watermark must not pass at until the message has been through them.
func (t *Turn) Announce(m *connector.Message, at mtime.Time) {
	t.emitted++
	t.Emitting = Origin{Message: m, Data: m.Data, Nth: t.emitted, span: t.current, at: at}
}

// EndBatch puts the messages that Next has reached, one at least, on the ticket. The
// rest is read again.
func (t *Turn) EndBatch(batch subscriber.Batch) Load {
	ticket := t.current.ticket
	l := ticket.ledger
	return l.enter(ticket, l.From.PutBack(batch, t.current.to-ticket.size.Messages))
}

// End sets the bundle's Patience. Leases last for maxLease, of which half is left for a write to finish in.
func (t *Turn) End(maxLease time.Duration, last bool) {
	t.turn = nil
	switch t.Patience = maxLease / 2; {
	case last:
		t.Patience = 0 // The job is ending, and must hear if a write fails.
	case t.Ordered:
		t.Patience = min(t.Patience, orderedPatience)
	}
}
