package broker

import (
	"slices"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

func (b *Broker) acknowledge(raw []byte) ([]byte, error) {
	var request pb.AcknowledgeRequest
	if err := unmarshal(raw, &request); err != nil {
		return nil, err
	}
	return nil, b.settle(request.Subscription, len(raw), request.AckIds, func(s *subscription, failures ackFailures) error {
		return s.acknowledge(request.AckIds, failures)
	})
}

func (b *Broker) modifyAckDeadline(raw []byte) ([]byte, error) {
	var request pb.ModifyAckDeadlineRequest
	if err := unmarshal(raw, &request); err != nil {
		return nil, err
	}
	return nil, b.settle(request.Subscription, len(raw), request.AckIds, func(s *subscription, failures ackFailures) error {
		return s.modifyDeadlines(request.AckIds, request.AckDeadlineSeconds, failures)
	})
}

// settle is what Acknowledge and ModifyAckDeadline share.
func (b *Broker) settle(name string, requestBytes int, ackIDs []string, apply func(*subscription, ackFailures) error) error {
	if requestBytes > maxAckRequestBytes {
		return invalid("Request payload size exceeds the limit: %d bytes.", maxAckRequestBytes)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	s, err := find("subscriptions", b.subscriptions, name)
	if err != nil {
		return err
	}
	if len(ackIDs) == 0 {
		return invalid("the request has no ack IDs")
	}
	failures := ackFailures{}
	if err := apply(s, failures); err != nil {
		return err
	}
	return failures.err()
}

func (s *subscription) acknowledge(ackIDs []string, failures ackFailures) error {
	exactlyOnce := s.config.EnableExactlyOnceDelivery
	if exactlyOnce && s.config.EnableMessageOrdering {
		// Within a request, order does not matter; IDs sort in the order of delivery.
		ackIDs = slices.Sorted(slices.Values(ackIDs))
	}
	leases, err := s.resolve(Acknowledge, ackIDs, failures)
	if err != nil {
		return err
	}
	for _, l := range leases {
		switch {
		case l.acked: // It was named twice.
		case !exactlyOnce:
			s.ack(l)
		case l.lane != nil && l.lane.outstanding[0] != l:
			failures[string(appendAckID(nil, l.leaseID))] = unorderedAckID
		default:
			s.ackedLeases.add(l.leaseID)
			s.ack(l)
		}
	}
	s.changed()
	return nil
}

func (s *subscription) modifyDeadlines(ackIDs []string, seconds int32, failures ackFailures) error {
	if err := checkDeadline("the ack deadline", seconds, 0); err != nil {
		return err
	}
	leases, err := s.resolve(ModifyAckDeadline, ackIDs, failures)
	if err != nil {
		return err
	}
	if seconds == 0 {
		s.stats.Nacked += len(leases)
		s.giveBackAll(leases)
		s.changed()
		return nil
	}
	deadline := deadlineIn(seconds)
	for _, l := range leases {
		s.leases.extend(l, deadline)
	}
	s.stats.Extended += len(leases)
	s.scheduleExpiry()
	return nil
}

// resolve finds the running leases that ackIDs name. The service may or may not
// honour the ID of a lease that has ended; the broker takes the harder line and
// never does. Only an exactly-once subscription says so, in failures.
func (s *subscription) resolve(method Method, ackIDs []string, failures ackFailures) ([]*lease, error) {
	leases := make([]*lease, 0, len(ackIDs))
	for _, ackID := range ackIDs {
		leaseID, wellFormed := parseAckID(ackID)
		l := s.leases.byID[leaseID]
		var failure AckFailure
		switch {
		case !s.config.EnableExactlyOnceDelivery:
			if !wellFormed {
				return nil, invalid("invalid ack ID %.200q", ackID)
			}
		case l != nil:
			failure = s.broker.injectedAckFailure(method, s.config.Name)
		case method != Acknowledge || !s.ackedLeases.has(leaseID):
			failure = InvalidAckID
		}
		if failure != "" {
			failures[ackID] = failure
		} else if l != nil {
			leases = append(leases, l)
		}
	}
	return leases, nil
}
