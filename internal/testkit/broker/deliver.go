package broker

import (
	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// puller is a stream or a waiting Pull, with its flow control. It outlives its
// call for as long as the leases that it holds.
type puller struct {
	deadlineSeconds       int32
	maxMessages, maxBytes int64 // Zero or less is no limit.
	messages, bytes       int64 // What it holds.
	woken                 chan struct{}
}

func newPuller(deadlineSeconds int32, maxMessages, maxBytes int64) *puller {
	return &puller{deadlineSeconds: deadlineSeconds, maxMessages: maxMessages, maxBytes: maxBytes, woken: make(chan struct{}, 1)}
}

func (p *puller) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

// hasRoom lets the last message overshoot the bytes, as the service does.
func (p *puller) hasRoom() bool {
	return (p.maxMessages <= 0 || p.messages < p.maxMessages) && (p.maxBytes <= 0 || p.bytes < p.maxBytes)
}

// delivery is the content of one response. The messages and IDs of its leases
// never change, so it is encoded outside the lock.
type delivery struct {
	config *pb.Subscription
	leases []*lease
	bytes  int // An upper bound on its encoded size.
}

// deliveryOverhead bounds what a response adds to each message.
const deliveryOverhead = ackIDBytes + 64

// deliver leases to p as much as one response may carry.
func (s *subscription) deliver(p *puller, flowControl bool) delivery {
	d := delivery{config: s.config}
	deadline := deadlineIn(p.deadlineSeconds)
	hasRoom := func() bool {
		return len(d.leases) < maxResponseMessages && d.bytes < responseBytes && (!flowControl || p.hasRoom())
	}
	grant := func(m message, from *lane) {
		if m.attempts++; m.attempts > 1 {
			s.stats.Redelivered++
		}
		s.broker.lastLeaseID++
		l := &lease{message: m, leaseID: s.broker.lastLeaseID, deadline: deadline, holder: p, lane: from}
		s.leases.add(l)
		if from != nil {
			from.outstanding = append(from.outstanding, l)
		}
		d.leases = append(d.leases, l)
		d.bytes += len(m.wire) + deliveryOverhead
	}

	for s.backlog.ready.size > 0 && hasRoom() {
		l := s.backlog.ready.popFront()
		l.queued = false
		for l.waiting.size > 0 && hasRoom() {
			grant(l.waiting.popFront(), l)
		}
	}
	for hasRoom() {
		m, ok := s.backlog.nextUnordered()
		if !ok {
			break
		}
		grant(m, nil)
	}
	s.stats.Delivered += len(d.leases)
	s.scheduleExpiry()
	return d
}

// encode returns d as a PullResponse, which is also a StreamingPullResponse.
func (d delivery) encode() []byte {
	const roomForProperties = 8
	wire := make([]byte, 0, d.bytes+roomForProperties)
	var stampSpace, attemptSpace [48]byte
	for _, l := range d.leases {
		stamp := l.appendStamp(stampSpace[:0])
		attempt := attemptSpace[:0]
		if d.config.DeadLetterPolicy != nil {
			attempt = appendNumber(attempt, receivedAttempt, int64(l.attempts))
		}
		const twoTags = 2
		size := len(l.wire) + len(stamp)
		wire = appendHeader(wire, responseMessages, twoTags+protowire.SizeBytes(ackIDBytes)+protowire.SizeBytes(size)+len(attempt))
		wire = appendAckID(appendHeader(wire, receivedAckID, ackIDBytes), l.leaseID)
		wire = append(appendHeader(wire, receivedMessage, size), l.wire...)
		wire = append(append(wire, stamp...), attempt...)
	}
	return wire
}

func appendProperties(response []byte, config *pb.Subscription) []byte {
	var properties []byte
	if config.EnableExactlyOnceDelivery {
		properties = appendNumber(properties, propertyExactlyOnce, 1)
	}
	if config.EnableMessageOrdering {
		properties = appendNumber(properties, propertyOrdered, 1)
	}
	return appendField(response, responseProperties, properties)
}
