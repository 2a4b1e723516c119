package broker

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/message/filter"
)

// subscription moves each message between its backlog and its leases until it
// is acked. Its methods need the broker's lock.
type subscription struct {
	broker  *Broker
	topic   *topic
	config  *pb.Subscription // An update replaces it, so a delivery can read its own outside the lock.
	filter  filter.Filter
	history []batch // Kept only if acked messages are retained.
	deleted bool

	backlog backlog
	leases  leases
	pullers []*puller
	stats   Stats

	// ackedLeases lets an exactly-once subscription confirm an ack again when the
	// first reply was lost.
	ackedLeases recentSet

	stopPushing context.CancelFunc // Nil unless it is pushing.

	expiry   *time.Timer
	expiryAt int64 // When expiry fires; 0 if it is not set.
}

func (s *subscription) delete() {
	s.deleted = true
	s.followPushConfig()
	s.replace(nil)
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.topic.subscriptions = without(s.topic.subscriptions, s)
	delete(s.broker.subscriptions, s.config.Name)
}

// pullRefusal says why s cannot be pulled from, or is nil.
func (s *subscription) pullRefusal() error {
	switch {
	case s.deleted:
		return notFound(s.config.Name)
	case s.config.Detached:
		return status.Error(codes.FailedPrecondition, "the subscription is detached from its topic")
	case s.pushes():
		return status.Error(codes.FailedPrecondition, "a push subscription cannot be pulled from: clear its push_config first")
	}
	return nil
}

func (s *subscription) accept(published batch) {
	if s.config.RetainAckedMessages {
		s.history = append(s.history, published)
	}
	if s.filter.IsZero() && !s.config.EnableMessageOrdering {
		s.backlog.batches.pushBack(published)
		s.stats.Backlog += published.count
	} else {
		for i := range published.count {
			s.add(published.at(i))
		}
	}
	s.changed()
}

func (s *subscription) add(m message) {
	if !s.filter.IsZero() && !s.filter.MatchesLookup(func(key string) (string, bool) {
		value, found := m.attribute(key)
		return string(value), found
	}) {
		return
	}
	s.stats.Backlog++
	if s.config.EnableMessageOrdering && m.orderingKey != "" {
		s.backlog.addOrdered(m)
	} else {
		s.backlog.singles.pushBack(m)
	}
}

// unacked lists the backlog and what is leased, in no order.
func (s *subscription) unacked() []message {
	messages := s.backlog.all()
	for _, l := range s.leases.byDeadline {
		messages = append(messages, l.message)
	}
	return messages
}

// replace ends every lease, and makes messages the whole backlog.
func (s *subscription) replace(messages []message) {
	for l := s.leases.earliest(); l != nil; l = s.leases.earliest() {
		s.leases.remove(l)
	}
	for _, timer := range s.backlog.backingOff {
		timer.Stop()
	}
	s.backlog, s.stats.Backlog = backlog{}, 0
	slices.SortFunc(messages, func(a, b message) int { return cmp.Compare(a.id, b.id) })
	for _, m := range slices.CompactFunc(messages, func(a, b message) bool { return a.id == b.id }) {
		m.attempts = 0
		s.add(m)
	}
	s.changed()
}

func (s *subscription) ack(l *lease) {
	s.leases.remove(l)
	l.acked = true
	s.stats.Acked++
	s.stats.Backlog--
	if l.lane != nil {
		s.backlog.review(l.lane)
	}
}

// giveBack ends a lease that was nacked or has expired.
func (s *subscription) giveBack(l *lease) {
	s.leases.remove(l)
	if l.lane != nil {
		s.recallSuccessors(l)
	}
	if !s.deadLetter(l.message) {
		s.redeliver(l)
	}
	if l.lane != nil {
		s.backlog.review(l.lane)
	}
}

// recallSuccessors takes l out of its lane's delivery, and returns to the lane
// all that came after it, acked or not, as the service does.
func (s *subscription) recallSuccessors(l *lease) {
	for {
		last := len(l.lane.outstanding) - 1
		later := l.lane.outstanding[last]
		l.lane.outstanding = l.lane.outstanding[:last]
		if later == l {
			return
		}
		if later.acked {
			s.stats.Backlog++
		} else {
			s.leases.remove(later)
		}
		l.lane.waiting.pushFront(later.message)
	}
}

// deadLetter forwards m if it has used up its attempts and has somewhere to go.
func (s *subscription) deadLetter(m message) bool {
	policy := s.config.DeadLetterPolicy
	if policy == nil || m.attempts < policy.MaxDeliveryAttempts {
		return false
	}
	t, ok := s.broker.topics[policy.DeadLetterTopic]
	if !ok {
		return false
	}
	const prefix = "CloudPubSubDeadLetterSource"
	wire := appendAttribute(slices.Clip(m.wire), prefix+"DeliveryCount", strconv.Itoa(int(m.attempts)))
	wire = appendAttribute(wire, prefix+"Subscription", shortName(s.config.Name))
	wire = appendAttribute(wire, prefix+"SubscriptionProject", strings.Split(s.config.Name, "/")[1])
	wire = appendAttribute(wire, prefix+"TopicPublishTime", time.Unix(0, m.published).UTC().Format(time.RFC3339Nano))
	s.broker.store(t, []body{{wire: wire, orderingKey: m.orderingKey}}, 1, time.Now())
	s.stats.Backlog--
	s.stats.DeadLettered++
	return true
}

// expire gives back the leases that end by now, in the order of their delivery.
func (s *subscription) expire(now int64) {
	var due []*lease
	var collect func(i int)
	collect = func(i int) {
		if heap := s.leases.byDeadline; i < len(heap) && heap[i].deadline <= now {
			due = append(due, heap[i])
			collect(2*i + 1)
			collect(2*i + 2)
		}
	}
	collect(0)
	slices.SortFunc(due, func(a, b *lease) int { return cmp.Compare(a.leaseID, b.leaseID) })
	s.stats.Expired += len(due)
	s.giveBackAll(due)
	s.changed()
}

func (s *subscription) giveBackAll(leases []*lease) {
	for _, l := range leases {
		// An ordered message may have gone back with an earlier one.
		if _, running := s.leases.byID[l.leaseID]; running {
			s.giveBack(l)
		}
	}
}

// changed follows any change that may let a puller go on.
func (s *subscription) changed() {
	for _, p := range s.pullers {
		p.wake()
	}
	s.scheduleExpiry()
}

// scheduleExpiry only ever brings the timer forward: firing early is harmless.
func (s *subscription) scheduleExpiry() {
	first := s.leases.earliest()
	if first == nil || s.expiryAt != 0 && s.expiryAt <= first.deadline {
		return
	}
	s.expiryAt = first.deadline
	wait := time.Until(time.Unix(0, first.deadline))
	if s.expiry != nil {
		s.expiry.Reset(wait)
		return
	}
	s.expiry = time.AfterFunc(wait, func() {
		s.broker.mu.Lock()
		defer s.broker.mu.Unlock()
		s.expiryAt = 0
		s.expire(time.Now().UnixNano())
	})
}

func (m memory) ExpireLeases(match func(subscription string) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, s := range m.subscriptions {
		if match(name) {
			s.expire(math.MaxInt64)
		}
	}
}
