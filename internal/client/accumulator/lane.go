package accumulator

import (
	"cmp"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/limits"
)

type laneKey struct{ topic, orderingKey string }

// lane is the batches of one topic and ordering key.
type lane struct {
	key   laneKey
	topic *topic

	queue       []*batch // Oldest first, without those in flight.
	readyBefore uint64   // Batches that begin before this position are ready.
	inFlight    int
	sender      *Group   // Whose batch is in flight, if the lane is ordered.
	failedBy    []*Group // The lane refuses appends until these have ended.

	lingers, hasTurn bool // Whether the lane is in a.lingering, and in a.turns.
}

func (l *lane) ordered() bool { return l.key.orderingKey != "" }

func (l *lane) drainable() bool {
	if len(l.queue) == 0 || l.ordered() && l.inFlight > 0 {
		return false
	}
	head := l.queue[0]
	// The second half of a split batch may begin after readyBefore.
	return (head.sealed || head.first() < l.readyBefore) && head.backoff == nil
}

// openBatch returns the bundle's latest batch, if no call has seen it yet.
func (l *lane) openBatch(b *Group) *batch {
	for _, latest := range slices.Backward(l.queue) {
		if latest.bundle == b {
			if latest.sealed {
				return nil
			}
			return latest
		}
	}
	return nil
}

// enqueue puts a batch in its place by age, which for one that was in flight is
// the front.
func (l *lane) enqueue(b *batch) {
	i, _ := slices.BinarySearchFunc(l.queue, b.first(), func(queued *batch, first uint64) int {
		return cmp.Compare(queued.first(), first)
	})
	l.queue = slices.Insert(l.queue, i, b)
}

func (a *Accumulator) laneFor(key laneKey) *lane {
	l := a.lanes[key]
	if l == nil {
		l = &lane{key: key, topic: a.joinTopic(key.topic)}
		a.lanes[key] = l
	}
	return l
}

// add puts a message, whose cost has been taken from the budget, in a batch.
func (a *Accumulator) add(l *lane, b *Group, m *connector.Message, size int, e entry, blockedAt moment) {
	open := l.openBatch(b)
	if open != nil && open.bytes+limits.FieldSize(size) > a.config.BatchBytes {
		a.seal(open)
		open = nil
	}
	isNew, alone := open == nil, false
	if isNew {
		if blockedAt.at.IsZero() {
			blockedAt = a.now()
		}
		alone = a.arrivals.openBatch(blockedAt.at, a.config.Linger)
		open = a.newBatch(l, b, blockedAt)
		l.queue = append(l.queue, open)
	} else if !blockedAt.at.IsZero() && blockedAt.at.Before(open.began.at) {
		open.began = blockedAt
		open.alarm.Reset(a.untilAlarm(open))
	}
	open.append(m, size, entry{l.topic.next, e.cost, e.tag, e.span, m.ID, m.PublishTime, m.EventTime, m.DeliveryAttempt})
	l.topic.next++
	a.arrivals.sinceOpened++

	switch {
	case len(open.entries) >= a.config.BatchMessages || open.bytes >= a.config.BatchBytes:
		a.seal(open)
	case alone:
		a.makeReady(l) // The batch stays open, to grow while its lane is busy.
		a.dispatch()
	case isNew:
		a.letLinger(l)
	}
}

// arrivals tells when messages come too far apart for a linger to gather them.
type arrivals struct {
	opened      time.Time // When the latest batch was opened.
	sinceOpened int
}

// openBatch reports whether the batch that opens now should go at once: the one
// message since the last batch opened came more than a linger ago.
func (r *arrivals) openBatch(now time.Time, linger time.Duration) (alone bool) {
	alone = r.sinceOpened == 1 && now.Sub(r.opened) > linger
	*r = arrivals{opened: now}
	return alone
}

// seal ends a batch that is full, and makes its lane ready.
func (a *Accumulator) seal(b *batch) {
	b.sealed = true
	a.makeReady(b.lane)
	a.dispatch()
}

func (a *Accumulator) makeReady(l *lane) {
	l.readyBefore = l.topic.next
	a.offerTurn(l)
}

// letLinger has l made ready within the linger. One timer serves all lanes.
func (a *Accumulator) letLinger(l *lane) {
	if !l.lingers {
		l.lingers = true
		a.lingering = append(a.lingering, l)
	}
	switch {
	case a.config.Linger == 0:
		a.flush()
	case a.linger == nil:
		a.linger = time.AfterFunc(a.config.Linger, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.flush()
		})
	}
}

// flush makes every batch ready.
func (a *Accumulator) flush() {
	if a.linger != nil {
		a.linger.Stop()
		a.linger = nil
	}
	for _, l := range a.lingering {
		l.lingers = false
		a.makeReady(l)
	}
	clear(a.lingering)
	a.lingering = a.lingering[:0]
	a.dispatch()
}

func (a *Accumulator) offerTurn(l *lane) {
	if !l.hasTurn && l.drainable() {
		l.hasTurn = true
		a.turns = append(a.turns, l)
	}
}

// review must follow any change to l. It queues l to send, or forgets l if it
// is empty.
func (a *Accumulator) review(l *lane) {
	if len(l.queue) > 0 || l.inFlight > 0 || len(l.failedBy) > 0 {
		a.offerTurn(l)
	} else if a.lanes[l.key] == l {
		delete(a.lanes, l.key)
		a.leaveTopic(l.key.topic, l.topic)
	}
}

// drain takes one batch from the lane whose turn it is, and freezes it. From
// here until it is settled, the batch belongs to its sender alone.
func (a *Accumulator) drain() *batch {
	for len(a.turns) > 0 {
		l := shift(&a.turns)
		l.hasTurn = false
		if !l.drainable() {
			continue
		}
		b := shift(&l.queue)
		b.sealed = true
		b.departure = a.allowance.depart(b)
		l.inFlight++
		l.sender = b.bundle
		a.offerTurn(l)
		a.reportBudget()
		return b
	}
	return nil
}

// shift removes the first of a queue, and leaves no reference to it.
func shift[T any](queue *[]*T) *T {
	first := (*queue)[0]
	(*queue)[0] = nil
	*queue = (*queue)[1:]
	return first
}
