package subscriber

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
)

// pull is one spell of reading: from a Take until the subscriber parks or stops.
type pull struct {
	s       *Subscriber
	started time.Time
	// leaving are replaced slots that still have a stream or active messages.
	slots, leaving []*slot
	running        sync.WaitGroup
	traffic        traffic
	// firstLease is the lease with which the service is asked to send messages.
	firstLease time.Duration

	// stopping ends when the streams are to be half-closed, and alive when they
	// are to be cut. ended is closed once they are gone and unread is nacked.
	stopping, alive context.Context
	stop, cut       context.CancelFunc
	ended           chan struct{}
	unread          []*Lease
}

// slot keeps one stream open. Its fields are guarded by the subscriber's lock.
type slot struct {
	s    *Subscriber
	pull *pull
	link *health.Link

	// allowance is zero until the slot has had room for a stream.
	allowance load
	leaving   bool
	// active is what the slot's streams have delivered, until it is settled or set aside.
	active load
	room   chan struct{}

	stream   *stream
	clientID string
	// failures counts streams in a row that did not last, and cause is the latest reason.
	failures int
	cause    error
	// confirmed is when the last probe that got an answer was sent.
	confirmed time.Time
	// stalledAt is how many messages the last stream had set aside when it went quiet.
	stalledAt int
}

func (s *Subscriber) newLink() *health.Link {
	return health.NewLink(health.SourceLink, s.config.Subscription, s.config.Connection)
}

func (s *Subscriber) startPull() {
	p := &pull{s: s, started: time.Now(), firstLease: shortestLease, ended: make(chan struct{})}
	p.alive, p.cut = context.WithCancel(s.life)
	p.stopping, p.stop = context.WithCancel(p.alive)
	p.traffic.since = p.started
	p.makeSlots(min(max(s.config.Streams, 1), s.config.MaxMessages))
	previous := s.lastPull
	s.pull, s.lastPull, s.quietSince = p, p, p.started
	go p.run(previous)
}

func (p *pull) makeSlots(n int) {
	p.slots = make([]*slot, n)
	for i := range p.slots {
		p.slots[i] = &slot{s: p.s, pull: p, link: p.s.newLink(), room: make(chan struct{}, 1)}
	}
}

func (p *pull) run(previous *pull) {
	s := p.s
	if previous != nil {
		// What the previous pull left unread must be handed back first, or messages
		// would come out of order.
		previous.cut()
		<-previous.ended
	}
	if p.create() {
		for _, sl := range p.slots {
			p.running.Go(sl.run)
		}
		p.running.Wait()
	}
	<-p.stopping.Done()
	p.cut()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sl := range p.slots {
		sl.link.Close()
	}
	// Nack only now, since an open stream would be sent the same messages again.
	s.letGo(nack, p.unread...)
	p.unread = nil
	close(p.ended)
}

// endPull half-closes the streams, and hands back what has not been taken.
func (s *Subscriber) endPull() {
	p := s.pull
	if p == nil {
		return
	}
	for _, batch := range s.buffer {
		p.unread = append(p.unread, batch.Lease)
	}
	s.pull, s.buffer, s.buffered = nil, nil, 0
	p.stop()
	for _, sl := range p.slots {
		if sl.stream != nil {
			sl.stream.retire()
		}
	}
}

// create creates the subscription if the Config asks for that, and reports
// whether to go on and pull.
func (p *pull) create() bool {
	s, wanted := p.s, p.s.config.Create
	if wanted == nil || s.created {
		return true
	}
	for backoff := reconnectBackoff(); ; {
		p.greet()
		ctx, cancel := context.WithTimeout(dial.Routed(p.stopping, "name", wanted.GetName()), time.Minute)
		_, err := pubsubpb.NewSubscriberClient(s.conn).CreateSubscription(ctx, wanted)
		cancel()
		switch status.Code(err) {
		// An account that may only subscribe is refused even if the subscription exists.
		case codes.OK, codes.AlreadyExists, codes.PermissionDenied:
			s.created, s.creationDenied = true, status.Code(err) == codes.PermissionDenied
			if !s.creationDenied {
				// Even if it existed, another reader may have just made it.
				health.MarkFresh(s.config.Subscription, s.config.Connection)
			}
			p.slots[0].link.Up()
			return true
		case codes.NotFound:
			s.fail(errs.Permanent(fmt.Errorf("cannot create %s: %w", wanted.GetName(), errs.Explain(err, missingTopic(wanted), s.config.Connection))))
			return false
		}
		if p.stopping.Err() != nil || !p.slots[0].survives(err) {
			return false
		}
		p.slots[0].link.Down(err)
		if !p.slots[0].pause(&backoff) {
			return false
		}
	}
}

// greet gets a first answer from the service, since creating a subscription can
// take longer than firstAnswerWithin.
func (p *pull) greet() {
	link := p.slots[0].link
	if link.EverAnswered() {
		return
	}
	ctx, cancel := context.WithTimeout(p.stopping, firstAnswerWithin)
	defer cancel()
	if _, err := p.s.client.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: p.s.config.Subscription}); !mayPass(err) {
		link.Up()
	}
}

func missingTopic(wanted *pubsubpb.Subscription) string {
	if dead := wanted.GetDeadLetterPolicy().GetDeadLetterTopic(); dead != "" {
		return wanted.GetTopic() + " or " + dead
	}
	return wanted.GetTopic()
}

func reconnectBackoff() gax.Backoff {
	return gax.Backoff{Initial: 100 * time.Millisecond, Max: 5 * time.Second}
}

func (sl *slot) run() {
	s := sl.s
	for backoff := reconnectBackoff(); ; {
		st := sl.next()
		if st == nil {
			return
		}
		err := st.receive()

		s.mu.Lock()
		sl.stream = nil
		if sl.leaving {
			sl.pull.offerRoom()
			s.mu.Unlock()
			return
		}
		retired, lasted := !st.retired.IsZero(), st.answered && time.Since(st.opened) >= settleIn
		if st.cause != nil {
			err, retired, lasted = st.cause, false, false
		}
		switch {
		case retired || lasted:
			sl.failures, backoff = 0, reconnectBackoff()
		default:
			sl.failures++
			s.quietSince = time.Now()
		}
		failures := sl.failures
		s.mu.Unlock()

		signal(s.config.Wake)
		if sl.pull.stopping.Err() != nil || !sl.survives(err) {
			return
		}
		// The service ends streams as a matter of routine, so one is no outage.
		if failures > 1 {
			sl.link.Down(err)
		}
		if failures > 0 && !sl.pause(&backoff) {
			return
		}
		if !retired {
			s.metrics.Reconnects.Inc()
		}
	}
}

// pause waits before another try, and reports whether there is to be one. It is
// short until the first answer, so that all of firstAnswerWithin is used.
func (sl *slot) pause(backoff *gax.Backoff) bool {
	wait := backoff.Pause()
	if !sl.link.EverAnswered() {
		wait = min(wait, 2*tick)
	}
	return gax.Sleep(sl.pull.stopping, wait) == nil
}

// next returns the slot's next stream, or nil if there is to be none.
func (sl *slot) next() *stream {
	sl.s.mu.Lock()
	defer sl.s.mu.Unlock()
	// Wait a tick for the active messages. Most are settled by then, and the new
	// stream gets the slot's whole share.
	patience := time.Now().Add(tick)
	sl.awaitRoom(func() bool {
		return sl.leaving || (!sl.isActive() || sl.hasRoomForStream() && time.Now().After(patience)) && sl.allow()
	})
	if sl.leaving || sl.pull.stopping.Err() != nil || sl.s.failure != nil {
		return nil
	}
	sl.stream = newStream(sl)
	return sl.stream
}

// survives fails the subscriber unless err is worth another try.
func (sl *slot) survives(err error) bool {
	s := sl.s
	if errors.Is(err, io.EOF) || mayPass(err) || s.notYetKnown(err) {
		s.mu.Lock()
		defer s.mu.Unlock()
		sl.cause = err
		return true
	}
	explained := errs.Explain(err, s.config.Subscription, s.config.Connection)
	if s.creationDenied && status.Code(err) == codes.NotFound {
		explained = fmt.Errorf("subscription %s does not exist, and the account may not create it: grant it roles/pubsub.editor, or create the subscription", s.config.Subscription)
	}
	s.fail(errs.Permanent(explained))
	return false
}

// notYetKnown reports whether err comes from a server that has not yet heard of
// a new subscription.
func (s *Subscriber) notYetKnown(err error) bool {
	return status.Code(err) == codes.NotFound && health.IsFresh(s.config.Subscription, s.config.Connection)
}
