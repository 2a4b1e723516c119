package subscriber

import (
	"context"
	"slices"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// A silent network looks just like an empty subscription, so a quiet stream is
// probed, and only an answer counts as quiet.
const (
	// probeAfter is far shorter than the 30 s of Google's client, since an idle
	// watermark moves only as often as quiet is confirmed.
	probeAfter = 750 * time.Millisecond
	// pingAtLeastEvery is for a stream that is never probed, being busy or too
	// full to read. The service closes a stream on which the client sends
	// nothing, and acks go by calls of their own.
	pingAtLeastEvery = 30 * time.Second
	// settleIn is how long a new stream is given to deliver a backlog, and to
	// show that it will last.
	settleIn = time.Second
	// A probe that is unanswered for downAfter is an outage, and for redialAfter
	// a reason to reconnect.
	downAfter, redialAfter = 3 * time.Second, 15 * time.Second
	// firstAnswerWithin leaves time to report a wrong address in 10 s.
	firstAnswerWithin = 7 * time.Second
	// halfCloseWithin is how long a half-closed stream may be silent before it is cut.
	halfCloseWithin = 750 * time.Millisecond
)

var errSilent = status.Error(codes.Unavailable, "the service has stopped answering")

// watch runs at each tick, with the subscriber's lock held.
func (p *pull) watch(now time.Time) {
	s := p.s
	if s.pull == p {
		if s.config.Streams == 0 && p.stopping.Err() == nil {
			p.follow(now)
		}
		if s.hindered() {
			s.quietSince = now
		}
		if first := p.slots[0]; now.Sub(p.started) >= firstAnswerWithin && !first.link.EverAnswered() {
			s.failLocked(errs.NeverAnswered(first.cause, s.config.Subscription, s.config.Connection))
		}
	}
	for _, sl := range slices.Concat(p.slots, p.leaving) {
		signal(sl.room) // Acks that have gone out make room too.
		if sl.stream != nil {
			sl.stream.watch(now)
		}
	}
}

func (st *stream) watch(now time.Time) {
	s := st.slot.s
	if now.Sub(st.pinged) >= pingAtLeastEvery {
		st.sendPing(now)
	}
	st.allowForTransit(now)
	// An answer can be queued behind a large response, whose bytes show life too.
	still := now.Sub(s.lastArrival)
	switch unanswered := min(now.Sub(st.probed), still); {
	case st.gated || st.cause != nil:
	case !st.retired.IsZero():
		// A stream that is only being replaced may finish a slow response.
		patient := s.pull == st.slot.pull && still < halfCloseWithin && now.Sub(st.retired) < st.slot.pull.firstLease/2
		if !patient && now.Sub(st.retired) >= halfCloseWithin && now.Sub(st.heard) >= halfCloseWithin {
			st.cancel()
		}
	case st.probed.IsZero():
		settledEmpty := st.delivered.IsZero() && st.heard.Sub(st.opened) < settleIn && now.Sub(st.opened) >= settleIn
		if now.Sub(st.heard) >= probeAfter || settledEmpty {
			st.probe(now)
		}
	case unanswered >= redialAfter:
		st.cause = errSilent
		go func() {
			s.conn.Redial()
			st.cancel()
		}()
	case unanswered >= downAfter:
		s.quietSince = now
		if unanswered >= st.patience {
			st.slot.link.Down(errSilent)
		}
	}
}

func (st *stream) sendPing(now time.Time) {
	st.pinged = now
	signal(st.ping)
}

func (st *stream) probe(now time.Time) {
	st.probed, st.patience = now, downAfter+st.slot.s.calls.uplink.queue()
	st.sendPing(now)
	if !st.slot.s.answersPings {
		go st.probeByCall()
	}
}

// probeByCall probes Google's emulator, which answers no ping, with an
// extension of no leases. That needs no more than the subscriber role and
// changes nothing, and even its refusal is an answer.
func (st *stream) probeByCall() {
	s := st.slot.s
	for {
		ctx, cancel := context.WithTimeout(st.ctx, redialAfter)
		_, err := s.client.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: s.config.Subscription})
		cancel()
		s.mu.Lock()
		pending := !s.answersPings && !st.probed.IsZero() && st.ctx.Err() == nil
		if pending && !mayPass(err) {
			st.hear(time.Now())
		}
		s.mu.Unlock()
		if !pending || !mayPass(err) || gax.Sleep(st.ctx, probeAfter) != nil {
			return
		}
	}
}

// hear records a sign of life.
func (st *stream) hear(now time.Time) {
	sl := st.slot
	sl.s.noteFreeze(now)
	if now.Sub(st.heard) >= lapseAfter {
		sl.s.noteLapse(now)
	}
	switch {
	case st.probed.IsZero() || !st.delivered.Before(st.probed):
	case st.setAside.messages > 0:
		sl.replaceStalled()
	case st.probed.Sub(st.opened) >= settleIn:
		sl.confirmed = st.probed
		signal(sl.s.config.Wake)
		sl.s.checkTopic(now)
	}
	st.heard, st.probed, st.answered, st.inTransit = now, time.Time{}, true, 0
	// After a run of failures, one answer does not yet end the outage.
	if sl.failures <= 1 || now.Sub(st.opened) >= settleIn || !sl.link.EverAnswered() {
		sl.link.Up()
	}
}

// unwatched reports whether no stream is being probed, so that only a call can
// notice a silent connection.
func (s *Subscriber) unwatched() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pull != nil {
		for _, sl := range s.pull.slots {
			if sl.stream != nil && !sl.stream.gated {
				return false
			}
		}
	}
	return true
}

const (
	// deletedTopic is what a subscription names as its topic once that is
	// deleted.
	deletedTopic = "_deleted-topic_"
	// topicCheckEvery spares the small quota of look-ups.
	topicCheckEvery = 5 * time.Minute
)

// checkTopic is called when the subscription seems empty, with the lock held. A
// subscription whose topic was deleted stays empty for ever, and gives no error.
func (s *Subscriber) checkTopic(now time.Time) {
	if s.topicSettled || now.Before(s.topicCheckAt) {
		return
	}
	s.topicCheckAt = now.Add(topicCheckEvery)
	go func() {
		subscription, err := s.lookUp()
		deleted := subscription.GetTopic() == deletedTopic
		if deleted {
			logs.Warn("the subscription's topic was deleted, so no new message will come, even from a new topic of the same name: delete the subscription and create it again",
				"subscription", s.config.Subscription, "topic", deletedTopic)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.topicDeleted, s.topicSettled = deleted, deleted || status.Code(err) == codes.PermissionDenied
	}()
}

// TopicDeleted reports whether the subscription was found to have lost its topic.
func (s *Subscriber) TopicDeleted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topicDeleted
}
