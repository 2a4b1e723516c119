package googleemulator

import (
	"context"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// The emulator answers a Pull with nothing this long before its deadline, or
// after longestPull if it has none.
const (
	deadlineMargin = time.Second
	longestPull    = 90 * time.Second
)

// pull does a Pull's waiting here. One left waiting in the emulator would go on
// taking messages after it was cancelled.
func (e *Emulator) pull(ctx context.Context, raw []byte) (response []byte, err error) {
	var request pb.PullRequest
	if proto.Unmarshal(raw, &request) != nil {
		return e.invoke(ctx, broker.Pull, raw) // For the emulator to refuse.
	}
	waits := !request.ReturnImmediately //nolint:staticcheck // Deprecated, but still served.
	request.ReturnImmediately = true    //nolint:staticcheck // The emulator's immediate answer is exact.
	if raw, err = proto.Marshal(&request); err != nil {
		return nil, err
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(longestPull)
	}

	var received []*pb.ReceivedMessage
	// Await fails only with ctx, which is looked at below.
	_ = broker.Await(ctx, func() bool {
		response, err = e.invoke(ctx, broker.Pull, raw)
		received = decode[pb.PullResponse](response).ReceivedMessages
		return err != nil || len(received) > 0 || !waits || time.Until(deadline) < deadlineMargin
	})
	e.ledger.recordDelivery(request.Subscription, received)
	if ctx.Err() != nil {
		e.nack(ctx, request.Subscription, ackIDs(received))
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	return response, err
}

func ackIDs(received []*pb.ReceivedMessage) (ids []string) {
	for _, m := range received {
		ids = append(ids, m.AckId)
	}
	return ids
}
