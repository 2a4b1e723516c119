package subscriber

import (
	"context"
	"crypto/rand"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
)

// stream is one StreamingPull call. It outlives the call, to count the leases
// that the call brought. Its fields are guarded by the subscriber's lock.
type stream struct {
	slot *slot
	// allowance is the flow control that the service is asked for.
	allowance load
	ctx       context.Context
	cancel    context.CancelFunc
	// ping and halfClose are for the goroutine that sends, which may block.
	ping, halfClose chan struct{}

	// setAside is the part of unsettled that is out of the client's flow control.
	unsettled, setAside load

	opened, pinged, retired time.Time
	// heard is the last sign of life, and probed is when the unanswered probe was sent.
	heard, probed time.Time
	answered      bool
	// patience is how long that probe may go unanswered before it is an outage.
	patience time.Duration
	// delivered is when messages last came, and inTransit for how long bytes have
	// moved since a probe with no whole response.
	delivered time.Time
	inTransit time.Duration
	// gated is true while the slot is too full to read.
	gated bool
	// cause says why we cut the stream.
	cause error
}

func newStream(sl *slot) *stream {
	allowance := sl.allowance
	allowance.sub(sl.active)
	st := &stream{slot: sl, allowance: allowance, ping: make(chan struct{}, 1), halfClose: make(chan struct{}), opened: time.Now()}
	st.ctx, st.cancel = context.WithCancel(sl.pull.alive)
	st.heard = st.opened
	st.probe(st.opened)
	return st
}

// retire ends the stream with a half-close. Google's emulator goes on
// delivering to a stream that is merely cancelled, and any server may have
// messages on their way.
func (st *stream) retire() {
	if st.retired.IsZero() {
		st.retired = time.Now()
		close(st.halfClose)
	}
}

// receive runs the call, and returns what ended it.
func (st *stream) receive() error {
	defer st.cancel()
	sl, s := st.slot, st.slot.s
	call, err := s.client.StreamingPull(st.ctx, grpc.ForceCodecV2(codec{s.config.Subscription}))
	if err != nil {
		return err
	}
	go st.send(call)
	for {
		var r response
		if err := call.RecvMsg(&r); err != nil {
			return err
		}
		for i := 0; s.spans != nil && i < len(r.messages); i++ {
			s.spans.Received(r.deliveries[i].ackID, &r.messages[i])
		}
		s.mu.Lock()
		st.accept(&r)
		st.slowDown(r.wire)
		if sl.overfull() {
			st.gated = true
			sl.awaitRoom(func() bool { return !sl.overfull() })
			if time.Since(st.heard) >= lapseAfter {
				s.noteLapse(time.Now())
			}
			st.gated, st.heard, st.probed = false, time.Now(), time.Time{}
		}
		s.mu.Unlock()
	}
}

// send sends the stream's requests. It drops their errors, since receive is
// given the stream's real one.
func (st *stream) send(call pubsubpb.Subscriber_StreamingPullClient) {
	asked := st.firstLeaseSeconds()
	err := call.Send(&pubsubpb.StreamingPullRequest{
		Subscription:             st.slot.s.config.Subscription,
		StreamAckDeadlineSeconds: asked,
		MaxOutstandingMessages:   int64(st.allowance.messages),
		MaxOutstandingBytes:      int64(st.allowance.bytes),
		ClientId:                 st.clientID(),
		ProtocolVersion:          1, // Asks that pings be answered.
	})
	for err == nil {
		select {
		case <-st.ping:
			if seconds := st.firstLeaseSeconds(); seconds != asked {
				asked, err = seconds, call.Send(&pubsubpb.StreamingPullRequest{StreamAckDeadlineSeconds: seconds})
			}
			if err == nil {
				err = call.Send(&pubsubpb.StreamingPullRequest{})
			}
		case <-st.halfClose:
			_ = call.CloseSend()
			return
		case <-st.ctx.Done():
			return
		}
	}
}

func (st *stream) firstLeaseSeconds() int32 {
	st.slot.s.mu.Lock()
	defer st.slot.s.mu.Unlock()
	return int32(st.slot.pull.firstLease / time.Second)
}

// clientID lets the service carry an ordered subscription's state over to the
// slot's next stream. A stream that replaces one full of messages set aside must not
// inherit its state, so it takes a new ID.
func (st *stream) clientID() string {
	sl := st.slot
	sl.s.mu.Lock()
	defer sl.s.mu.Unlock()
	if sl.clientID == "" || !sl.s.properties.ordered {
		sl.clientID = rand.Text()
	}
	return sl.clientID
}

// accept leases a response's messages, and buffers them for the reader.
func (st *stream) accept(r *response) {
	sl, s, now := st.slot, st.slot.s, time.Now()
	if r.hasProperties {
		s.properties = r.properties
	}
	if len(r.messages) > 0 {
		st.delivered = now
	}
	st.hear(now)
	if len(r.messages) == 0 {
		s.answersPings = true
		return
	}
	s.quietSince = now
	s.metrics.Received.Add(float64(len(r.messages)))
	sl.pull.traffic.note(r, now)
	if st.removeCopies(r, now); len(r.messages) == 0 {
		sl.replaceFilled()
		return
	}
	l := &Lease{deliveries: r.deliveries, bytes: r.bytes, wire: r.wire, stream: st, received: now, extendAt: now.Add(receiptDelay)}
	if s.properties.exactlyOnce {
		l.extendAt = now
	}
	s.leases[l] = struct{}{}
	st.unsettled.add(l.load())
	sl.active.add(l.load())
	if s.copies.afterLapse(now) {
		s.copies.watch(l)
	}
	// Bytes first, so that a scrape never sees new messages without their bytes.
	s.metrics.HeldBytes.Add(float64(l.bytes))
	s.metrics.HeldMessages.Add(float64(len(l.deliveries)))
	if s.pull != sl.pull {
		sl.pull.unread = append(sl.pull.unread, l)
		return
	}
	batch := Batch{r.messages, l}
	s.buffer, s.buffered = append(s.buffer, batch), s.buffered+batch.memory()
	signal(s.config.Wake)
}
