package subscriber

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/residue"
	"github.com/beampubsub/beampubsub/shutdown"
)

// Stop ends pulling for good, and hands back what has not been taken. Leases
// on what has been taken are kept until they are settled, or until Close.
func (s *Subscriber) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.endPull()
}

// StartOver hands back leases and all that has not been taken, as after a
// failure. It ends the streams first, which would only be sent the same messages
// again at the cost of a delivery attempt. The next Take opens new ones.
func (s *Subscriber) StartOver(leases ...*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.lastPull; last != nil && last.alive.Err() == nil {
		last.unread = append(last.unread, leases...)
		s.endPull()
		return
	}
	s.letGo(nack, leases...)
}

// Close stops, nacks every lease that is left, and waits for all acks and nacks
// to arrive. It returns a failure that no read has returned, or the error of ctx.
func (s *Subscriber) Close(ctx context.Context) error {
	s.Stop()
	s.mu.Lock()
	last := s.lastPull
	s.mu.Unlock()
	if last != nil {
		last.awaitEnd(ctx)
	}
	s.settleAll(nack)
	if err := s.awaitCalls(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A subscriber that never had a message, as with a wrong name, has left nothing behind.
	if s.reported || !s.calls.hasSettled() {
		return nil
	}
	return s.failure
}

// Release cancels every call and closes the connection. Leases that are left
// expire by themselves.
func (s *Subscriber) Release() {
	s.release()
	s.Stop()
	s.settleAll(expire)
	s.untrack()
	_ = s.conn.Close()
}

func (s *Subscriber) settleAll(v verb) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.letGo(v, slices.Collect(maps.Keys(s.leases))...)
}

// awaitEnd waits for the pull to end. It cuts the streams after half of the
// time that is left, so that a stream that will not end leaves time for the
// nacks.
func (p *pull) awaitEnd(ctx context.Context) {
	if deadline, ok := ctx.Deadline(); ok {
		defer time.AfterFunc(time.Until(deadline)/2, p.cut).Stop()
	}
	select {
	case <-p.ended:
	case <-ctx.Done():
	}
}

func (s *Subscriber) awaitCalls(ctx context.Context) error {
	settling, settled := s.calls.pending()
	if settling.messages == 0 {
		return nil
	}
	select {
	case <-settled:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// park closes the streams of a subscriber that nobody reads, so that others can
// have its messages. The next Take opens new ones.
func (s *Subscriber) park() {
	p := s.pull
	s.endPull()
	s.metrics.Parks.Inc()
	// A goroutine logs, since the caller holds the subscriber's lock.
	go logs.Warn("the runner has not read the subscription for a long time, so its buffered messages are handed back",
		"subscription", s.config.Subscription, "unreadFor", s.config.ParkAfter)
	closer := residue.Subscriber.Watch(s.config.Subscription, &shutdown.Closer{
		Name: "the parked subscriber of " + s.config.Subscription,
		Graceful: func(ctx context.Context) error {
			p.awaitEnd(ctx)
			return s.awaitCalls(ctx)
		},
		Release: p.cut,
	})
	go func() { _ = closer.CloseWithin(s.config.ParkBudget) }() // An overrun is counted and logged.
}
