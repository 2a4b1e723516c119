package broker

import (
	"context"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
)

// longestPull is how long a Pull waits before it answers with nothing.
const longestPull = 10 * time.Second

func (b *Broker) pull(ctx context.Context, raw []byte) ([]byte, error) {
	var request pb.PullRequest
	if err := unmarshal(raw, &request); err != nil {
		return nil, err
	}
	if request.MaxMessages < 1 {
		return nil, invalid("max_messages is %d; it must be positive", request.MaxMessages)
	}
	d, err := b.awaitDelivery(ctx, &request)
	if err != nil {
		return nil, err
	}
	b.observeDelivery(d)
	return d.encode(), nil
}

func (b *Broker) awaitDelivery(ctx context.Context, request *pb.PullRequest) (delivery, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	s, err := find("subscriptions", b.subscriptions, request.Subscription)
	if err != nil {
		return delivery{}, err
	}
	p := newPuller(s.config.AckDeadlineSeconds, int64(request.MaxMessages), 0)
	s.pullers = append(s.pullers, p)
	defer func() { s.pullers = without(s.pullers, p) }()

	timeout := time.After(longestPull)
	lastTry := request.ReturnImmediately //nolint:staticcheck // Deprecated, but still served.
	for ctx.Err() == nil {
		if err := s.pullRefusal(); err != nil {
			return delivery{}, err
		}
		if d := s.deliver(p, true); len(d.leases) > 0 || lastTry {
			return d, nil
		}
		b.mu.Unlock()
		select {
		case <-p.woken:
		case <-timeout:
			lastTry = true
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	return delivery{}, status.FromContextError(ctx.Err()).Err()
}
