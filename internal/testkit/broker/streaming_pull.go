package broker

import (
	"context"
	"errors"
	"io"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// pullStream is an open StreamingPull. The broker's lock guards its fields.
type pullStream struct {
	*puller
	subscription *subscription
	answersPings bool
	replies      [][]byte  // Responses that carry no messages, waiting to be sent.
	sendAt       time.Time // See pace.
	ended        error     // Why no more requests will be read.
}

func (m memory) StreamingPull(ctx context.Context, first []byte, stream Stream) error {
	ps, err := m.openStream(first)
	if err != nil {
		return err
	}
	s := ps.subscription
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		s.pullers = without(s.pullers, ps.puller)
		s.stats.OpenStreams--
	}()
	go func() {
		// Returning from StreamingPull ends the Recv in here.
		err := m.readRequests(ps, stream)
		m.mu.Lock()
		defer m.mu.Unlock()
		ps.ended = err
		ps.wake()
	}()

	for ctx.Err() == nil {
		response, ok, err := m.nextResponse(ps)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case ok:
			if err := stream.Send(response); err != nil {
				return err
			}
			ps.pace(ctx, len(response))
		default:
			select {
			case <-ps.woken:
			case <-ctx.Done():
			}
		}
	}
	return status.FromContextError(ctx.Err()).Err()
}

func (b *Broker) openStream(first []byte) (*pullStream, error) {
	var request pb.StreamingPullRequest
	if err := unmarshal(first, &request); err != nil {
		return nil, err
	}
	if err := checkDeadline("stream_ack_deadline_seconds", request.StreamAckDeadlineSeconds, minDeadlineSeconds); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s, err := find("subscriptions", b.subscriptions, request.Subscription)
	if err != nil {
		return nil, err
	}
	ps := &pullStream{
		puller:       newPuller(request.StreamAckDeadlineSeconds, request.MaxOutstandingMessages, request.MaxOutstandingBytes),
		subscription: s,
		answersPings: request.ProtocolVersion >= 1,
	}
	if err := ps.settle(&request); err != nil {
		return nil, err
	}
	s.pullers = append(s.pullers, ps.puller)
	s.stats.OpenStreams++
	s.stats.StreamsOpened++
	return ps, nil
}

// nextResponse returns the next thing to send, if there is one.
func (b *Broker) nextResponse(ps *pullStream) (response []byte, ok bool, err error) {
	s := ps.subscription
	var d delivery
	b.mu.Lock()
	switch err = s.pullRefusal(); {
	case err != nil:
	case len(ps.replies) > 0:
		response, ps.replies, ok = ps.replies[0], ps.replies[1:], true
	case ps.ended != nil:
		err = ps.ended
	default:
		d = s.deliver(ps.puller, b.ignoringFlowControl == 0)
	}
	b.mu.Unlock()
	if len(d.leases) == 0 {
		return response, ok, err
	}
	b.observeDelivery(d)
	return appendProperties(d.encode(), d.config), true, nil
}

func (b *Broker) readRequests(ps *pullStream, stream Stream) error {
	for {
		raw, err := stream.Recv()
		if err != nil {
			return err
		}
		var request pb.StreamingPullRequest
		if err := unmarshal(raw, &request); err != nil {
			return err
		}
		b.mu.Lock()
		err = ps.handle(&request)
		b.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

// handle serves a request after the first.
func (ps *pullStream) handle(request *pb.StreamingPullRequest) error {
	if request.Subscription != "" || request.MaxOutstandingMessages != 0 || request.MaxOutstandingBytes != 0 || request.ProtocolVersion != 0 {
		return invalid("the subscription, flow control and protocol version belong in a stream's first request only")
	}
	if seconds := request.StreamAckDeadlineSeconds; seconds != 0 {
		if err := checkDeadline("stream_ack_deadline_seconds", seconds, minDeadlineSeconds); err != nil {
			return err
		}
		ps.deadlineSeconds = seconds
	}
	isPing := len(request.AckIds) == 0 && len(request.ModifyDeadlineAckIds) == 0
	if isPing && ps.answersPings && ps.subscription.broker.ignoringPings == 0 {
		ps.replies = append(ps.replies, nil)
		ps.wake()
	}
	return ps.settle(request)
}

// settle applies the acks and deadlines that ride on a stream.
func (ps *pullStream) settle(request *pb.StreamingPullRequest) error {
	ids, deadlines := request.ModifyDeadlineAckIds, request.ModifyDeadlineSeconds
	if len(ids) != len(deadlines) {
		return invalid("modify_deadline_ack_ids has %d entries, but modify_deadline_seconds has %d", len(ids), len(deadlines))
	}
	if len(ids) == 0 && len(request.AckIds) == 0 {
		return nil
	}
	s := ps.subscription
	acks, modifications := ackFailures{}, ackFailures{}
	if err := s.acknowledge(request.AckIds, acks); err != nil {
		return err
	}
	for start, end := 0, 0; start < len(ids); start = end {
		for end < len(ids) && deadlines[end] == deadlines[start] {
			end++
		}
		if err := s.modifyDeadlines(ids[start:end], deadlines[start], modifications); err != nil {
			return err
		}
	}
	if !s.config.EnableExactlyOnceDelivery {
		return nil
	}
	reply, err := proto.Marshal(&pb.StreamingPullResponse{
		AcknowledgeConfirmation: &pb.StreamingPullResponse_AcknowledgeConfirmation{
			AckIds:                acks.among(request.AckIds, ""),
			InvalidAckIds:         acks.among(request.AckIds, InvalidAckID),
			UnorderedAckIds:       acks.among(request.AckIds, unorderedAckID),
			TemporaryFailedAckIds: acks.among(request.AckIds, TransientAckFailure),
		},
		ModifyAckDeadlineConfirmation: &pb.StreamingPullResponse_ModifyAckDeadlineConfirmation{
			AckIds:                modifications.among(ids, ""),
			InvalidAckIds:         modifications.among(ids, InvalidAckID),
			TemporaryFailedAckIds: modifications.among(ids, TransientAckFailure),
		},
	})
	ps.replies = append(ps.replies, appendProperties(reply, s.config))
	ps.wake()
	return err
}

// IgnoreFlowControl makes streams deliver without limit, as Google's emulator does.
func (b *Broker) IgnoreFlowControl() *Fault { return b.raise(&b.ignoringFlowControl) }

// IgnorePings leaves pings unanswered, as Google's emulator does.
func (b *Broker) IgnorePings() *Fault { return b.raise(&b.ignoringPings) }

func (b *Broker) raise(level *int) *Fault {
	move := func(by int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		*level += by
		for _, s := range b.subscriptions {
			s.changed()
		}
	}
	move(1)
	return newFault(func() { move(-1) })
}

// ServiceStreamRate is the bytes a second that the service gives a stream.
const ServiceStreamRate = 10_000_000

// CapStreams limits each stream to so many bytes a second. Zero is no limit.
func (b *Broker) CapStreams(bytesPerSecond int) { b.streamRate.Store(int64(bytesPerSecond)) }

// pace waits for as long as the bytes just sent take at the capped rate.
func (ps *pullStream) pace(ctx context.Context, bytes int) {
	rate := ps.subscription.broker.streamRate.Load()
	if rate == 0 {
		return
	}
	// A stream makes up for a late timer, but saves up nothing while it is quiet.
	if earliest := time.Now().Add(-20 * time.Millisecond); ps.sendAt.Before(earliest) {
		ps.sendAt = earliest
	}
	ps.sendAt = ps.sendAt.Add(time.Duration(bytes) * time.Second / time.Duration(rate))
	select {
	case <-time.After(time.Until(ps.sendAt)):
	case <-ctx.Done():
	}
}
