package broker

import (
	"cmp"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	defaultMinBackoff = 10 * time.Second
	longestBackoff    = 600 * time.Second

	// A failed push backs off even without a retry policy.
	minPushBackoff = 100 * time.Millisecond
	maxPushBackoff = time.Minute
)

// completeRetryPolicy fills in the service's defaults, and checks its ranges.
func completeRetryPolicy(policy *pb.RetryPolicy) error {
	if policy == nil {
		return nil
	}
	policy.MinimumBackoff = cmp.Or(policy.MinimumBackoff, durationpb.New(defaultMinBackoff))
	policy.MaximumBackoff = cmp.Or(policy.MaximumBackoff, durationpb.New(longestBackoff))
	if least, most := policy.MinimumBackoff.AsDuration(), policy.MaximumBackoff.AsDuration(); least < 0 || least > most || most > longestBackoff {
		return invalid("retry_policy backs off from %v to %v; both must be from 0 to %v, the lesser first", least, most, longestBackoff)
	}
	return nil
}

// backoffAfter doubles with each failed attempt. Zero is no backoff.
func (s *subscription) backoffAfter(attempts int32) time.Duration {
	var wait, most time.Duration
	if policy := s.config.RetryPolicy; policy != nil {
		wait, most = policy.MinimumBackoff.AsDuration(), policy.MaximumBackoff.AsDuration()
	} else if s.pushes() {
		wait, most = minPushBackoff, maxPushBackoff
	}
	for ; attempts > 1 && 0 < wait && wait < most; attempts-- {
		wait *= 2
	}
	return min(wait, most)
}

// redeliver returns the message of an ended lease to the backlog. During its
// backoff it holds up the rest of its ordering key, and nothing else.
func (s *subscription) redeliver(l *lease) {
	wait := s.backoffAfter(l.attempts)
	switch {
	case l.lane != nil:
		l.lane.waiting.pushFront(l.message)
	case wait == 0:
		s.backlog.singles.pushBack(l.message)
	}
	if wait == 0 {
		return
	}
	if l.lane != nil {
		l.lane.backoffs++
	}
	if s.backlog.backingOff == nil {
		s.backlog.backingOff = map[*lease]*time.Timer{}
	}
	s.backlog.backingOff[l] = time.AfterFunc(wait, func() {
		s.broker.mu.Lock()
		defer s.broker.mu.Unlock()
		s.backlog.endBackoff(l)
		s.changed()
	})
}

func (b *backlog) endBackoff(l *lease) {
	if _, waiting := b.backingOff[l]; !waiting { // A seek has replaced the backlog.
		return
	}
	delete(b.backingOff, l)
	if l.lane == nil {
		b.singles.pushBack(l.message)
		return
	}
	l.lane.backoffs--
	b.review(l.lane)
}
