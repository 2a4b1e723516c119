package broker

import "time"

// backlog holds the messages of a subscription that wait for delivery.
type backlog struct {
	batches queue[batch]   // Untouched since they were published.
	taken   int            // How much of the first batch has gone.
	singles queue[message] // Returned, or picked out of their batch.

	lanes map[string]*lane
	ready queue[*lane] // Those with messages waiting and none outstanding.

	// backingOff has the ended leases whose messages may not be delivered yet.
	// An ordered one's message is already back in its lane.
	backingOff map[*lease]*time.Timer
}

// lane is an ordering key of an ordered subscription.
type lane struct {
	key     string
	waiting queue[message]
	// outstanding is the rest of the one delivery that is out, from its first
	// unacked message on.
	outstanding []*lease
	queued      bool // It is in backlog.ready.
	backoffs    int  // How many of its messages are backing off.
}

func (b *backlog) addOrdered(m message) {
	l := b.lanes[m.orderingKey]
	if l == nil {
		if b.lanes == nil {
			b.lanes = map[string]*lane{}
		}
		l = &lane{key: m.orderingKey}
		b.lanes[l.key] = l
	}
	l.waiting.pushBack(m)
	b.review(l)
}

// review makes a lane ready, or forgets it, once it has nothing outstanding.
func (b *backlog) review(l *lane) {
	for len(l.outstanding) > 0 && l.outstanding[0].acked {
		l.outstanding = l.outstanding[1:]
	}
	if len(l.outstanding) > 0 || l.queued || l.backoffs > 0 {
		return
	}
	l.outstanding = nil
	if l.waiting.size == 0 {
		delete(b.lanes, l.key)
		return
	}
	l.queued = true
	b.ready.pushBack(l)
}

// nextUnordered takes a message that is in no lane.
func (b *backlog) nextUnordered() (message, bool) {
	if b.singles.size > 0 {
		return b.singles.popFront(), true
	}
	if b.batches.size == 0 {
		return message{}, false
	}
	first := b.batches.at(0)
	m := first.at(b.taken)
	if b.taken++; b.taken == first.count {
		b.batches.popFront()
		b.taken = 0
	}
	return m, true
}

// all lists every waiting message, in no order.
func (b *backlog) all() []message {
	var messages []message
	for i := range b.batches.size {
		messages = b.batches.at(i).appendTo(messages)
	}
	messages = b.singles.appendTo(messages[b.taken:])
	for l := range b.backingOff {
		if l.lane == nil {
			messages = append(messages, l.message)
		}
	}
	for _, l := range b.lanes {
		messages = l.waiting.appendTo(messages)
	}
	return messages
}
