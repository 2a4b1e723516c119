package acks

import (
	"hash/maphash"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

// A Ticket stands for messages that were read one after the other. It keeps no state
// for each message until their holds or fates differ. Its ledger's lock guards it.
type Ticket struct {
	ledger *Ledger
	// first is the number of its first message, among all that its ledger has had.
	first  int64
	size   Load
	issued time.Time
	// pieces have the messages that are not settled, and unanswered counts the acks on their way.
	pieces     []piece
	unanswered int

	// shared are the holds on all its messages, and single those on some.
	shared, single [reasons]int32
	// messages is empty until the messages' holds or fates differ.
	messages []message
	// keys has the hash of each message's ordering key, on an ordered subscription.
	keys []uint64
	// originals has the first copy of each duplicate, by the duplicate's position.
	// duplicates are the tickets whose duplicates have a first copy on this ticket.
	originals  map[int]span
	duplicates []*Ticket
	// changed asks for a review. handedBack says that the ticket has ended without its acks.
	changed, handedBack bool
}

// A piece is a lease on some of a ticket's messages.
type piece struct {
	lease *subscriber.Lease
	// The piece has n messages: those at positions, or those from start on while
	// positions is nil.
	start, n  int
	positions []int32
}

type message struct {
	holds, holdsInMemory int32
	fate                 fate
	// refused says that the message is to be handed back, alone.
	refused bool
}

// fate is what becomes of a message's lease for now.
type fate uint8

const (
	keep     fate = iota // It is held, within flow control.
	setAside             // It is held, and only its ack ID is left.
	ack
	nack
)

// Load is an amount of messages.
type Load struct{ Messages, Bytes int }

// Add adds other to l.
func (l *Load) Add(other Load) { *l = Load{l.Messages + other.Messages, l.Bytes + other.Bytes} }

// Hold holds all the ticket's messages.
func (t *Ticket) Hold(reason Reason) *Hold { return newHold(reason, span{t, 0, whole}) }

// HoldOne holds the message at a position, counted from 0.
func (t *Ticket) HoldOne(position int, reason Reason) *Hold {
	return newHold(reason, span{t, position, position + 1})
}

func (t *Ticket) count(s span, reason Reason, change int32) {
	t.ledger.mu.Lock()
	defer t.ledger.mu.Unlock()
	t.changed = true
	if s.to == whole {
		t.shared[reason] += change
		return
	}
	t.single[reason] += change * int32(s.to-s.from)
	t.tellApart(s.to)
	for i := s.from; i < s.to; i++ {
		if t.messages[i].holds += change; reason.inMemory() {
			t.messages[i].holdsInMemory += change
		}
	}
}

// tellApart makes room to tell the first n messages apart.
func (t *Ticket) tellApart(n int) {
	if missing := n - len(t.messages); missing > 0 {
		t.messages = append(t.messages, make([]message, missing)...)
	}
}

// smallBatch is the size below which a lease costs more than its messages do.
const smallBatch = 64

var keySeed = maphash.MakeSeed()

func (t *Ticket) add(batch subscriber.Batch, size Load, ordered bool) {
	if last := len(t.pieces) - 1; last >= 0 && size.Messages < smallBatch && t.ledger.From.Merge(t.pieces[last].lease, batch.Lease) {
		t.pieces[last].n += size.Messages
	} else {
		t.pieces = append(t.pieces, piece{lease: batch.Lease, start: t.size.Messages, n: size.Messages})
	}
	if ordered {
		t.keys = append(t.keys, make([]uint64, t.size.Messages-len(t.keys))...)
		for i := range batch.Messages {
			t.keys = append(t.keys, keyOf(&batch.Messages[i]))
		}
	}
	t.size.Add(size)
}

func keyOf(m *connector.Message) uint64 {
	if m.OrderingKey == "" {
		return 0
	}
	return maphash.String(keySeed, m.OrderingKey) | 1
}

// isAcked reports whether the message at a position has been acked. It is also true
// once the ticket is handed back, which is safe since every ticket that waits for
// this one is handed back too. And it is true of a refused message, for which no
// duplicate may wait.
func (t *Ticket) isAcked(position int) bool {
	return len(t.pieces) == 0 || position < len(t.messages) && t.messages[position].fate >= ack
}

// sharedFate is the fate of a message that has only the holds of the whole ticket.
func (t *Ticket) sharedFate() fate { return fateUnder(&t.shared) }

func fateUnder(holds *[reasons]int32) fate {
	result := ack
	for reason, n := range holds {
		if n > 0 && Reason(reason).inMemory() {
			return keep
		} else if n > 0 {
			result = setAside
		}
	}
	return result
}

// review returns the leases that are safe to ack, and takes them off the ticket.
// waiting has the ordering keys of the earlier messages that are not acked, and
// gets this ticket's.
func (t *Ticket) review(waiting map[uint64]bool) (safe []*subscriber.Lease) {
	all := t.sharedFate()
	// Mostly one fate serves all, and no message needs a look of its own.
	mayDiffer := len(t.messages) > 0 || all == ack && len(waiting) > 0
	together := all == keep || !mayDiffer
	if !together {
		t.decide(all, waiting)
	}
	var left []piece
	for _, p := range t.pieces {
		divided := map[fate]piece{all: p}
		if !together {
			divided = t.divide(p)
		}
		for fate, p := range divided {
			switch fate {
			case ack:
				safe = append(safe, p.lease)
				continue
			case nack:
				t.ledger.From.Nack(p.lease)
				continue
			case setAside:
				t.ledger.From.SetAside(p.lease)
			}
			left = append(left, p)
		}
	}
	t.pieces = left
	for i := 0; together && len(left) > 0 && i < len(t.keys); i++ {
		if t.keys[i] != 0 && !t.isAcked(i) {
			waiting[t.keys[i]] = true
		}
	}
	return safe
}

// decide gives each message its fate.
func (t *Ticket) decide(shared fate, waiting map[uint64]bool) {
	t.tellApart(t.size.Messages)
	// What is left of a key stays in one lease, so that its acks go out in order.
	leftTogether := len(t.keys) > 0 && fateUnder(&t.single) == keep
	for i := range t.messages {
		m, key := &t.messages[i], uint64(0)
		if m.fate >= ack {
			continue
		}
		if i < len(t.keys) {
			key = t.keys[i]
		}
		original, isDuplicate := t.originals[i]
		switch {
		case m.refused:
			m.fate = nack
			continue
		case shared == ack && m.holds == 0 && !waiting[key] && (!isDuplicate || original.ticket.isAcked(original.from)):
			m.fate = ack
			continue
		case m.holdsInMemory > 0 || leftTogether:
			m.fate = keep
		default:
			m.fate = setAside
		}
		if key != 0 {
			waiting[key] = true
		}
	}
}

// divide splits a piece by the fates of its messages.
func (t *Ticket) divide(p piece) map[fate]piece {
	for i := len(p.positions); i < p.n; i++ {
		p.positions = append(p.positions, int32(p.start+i))
	}
	fates, positions := make([]fate, p.n), [nack + 1][]int32{}
	for i, position := range p.positions {
		fates[i] = t.messages[position].fate
		positions[fates[i]] = append(positions[fates[i]], position)
	}
	if len(positions[fates[0]]) == p.n {
		return map[fate]piece{fates[0]: p}
	}
	// Group gives no leases for a lease that has run out, but those messages keep their
	// place on the ticket.
	leases, pieces := subscriber.Group(t.ledger.From, p.lease, fates), map[fate]piece{}
	for i, positions := range positions {
		if len(positions) > 0 {
			pieces[fate(i)] = piece{lease: leases[fate(i)], n: len(positions), positions: positions}
		}
	}
	return pieces
}
