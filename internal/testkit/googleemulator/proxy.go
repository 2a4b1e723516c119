package googleemulator

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// halfCloseGrace is how long the emulator gets to end a call that its client has left.
const halfCloseGrace = 5 * time.Second

// Emulator is Google's emulator behind a proxy that passes calls on unchanged,
// with one exception. The emulator goes on delivering to a stream or Pull that
// was cancelled or cut, so the proxy ends every stream with a half-close
// instead, and leaves no Pull waiting there.
type Emulator struct {
	process *process
	conn    *grpc.ClientConn
	ledger  ledger
	// expiring keeps an ack and ExpireLeases apart, so that the ledger and the
	// emulator agree on which came first.
	expiring sync.RWMutex
}

// Start starts an emulator on loopback. The error may wrap [ErrNotInstalled].
func Start() (*Emulator, error) {
	p, err := startProcess()
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("passthrough:///"+p.address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(broker.FrameCodec{}), grpc.MaxCallRecvMsgSize(broker.MaxFrameBytes)))
	if err != nil {
		p.stop()
		return nil, err
	}
	return &Emulator{process: p, conn: conn, ledger: ledger{accounts: map[string]*account{}}}, nil
}

// Addr returns the HOST:PORT of the emulator itself, with no proxy before it.
func (e *Emulator) Addr() string { return e.process.address }

// Close ends the emulator's processes.
func (e *Emulator) Close() {
	e.conn.Close()
	e.process.stop()
}

// Stats is what the proxy has seen of a subscription. It cannot see leases run
// out by themselves, nor seeks and dead letters, which leave Backlog wrong.
func (e *Emulator) Stats(subscription string) broker.Stats { return e.ledger.stats(subscription) }

// ExpireLeases nacks all that is outstanding, which to the emulator is the same.
func (e *Emulator) ExpireLeases(match func(subscription string) bool) {
	e.expiring.Lock()
	defer e.expiring.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for subscription, ackIDs := range e.ledger.expire(match) {
		e.nack(ctx, subscription, ackIDs)
	}
}

// Call passes on a unary call.
func (e *Emulator) Call(ctx context.Context, method broker.Method, request []byte) ([]byte, error) {
	if method == broker.Pull {
		return e.pull(ctx, request)
	}
	if method == broker.Acknowledge {
		e.expiring.RLock()
		defer e.expiring.RUnlock()
	}
	if method == broker.ModifyAckDeadline {
		e.ledger.recordModification(request)
	}
	response, err := e.invoke(ctx, method, request)
	if err != nil {
		if method == broker.Acknowledge {
			e.ledger.recordRefusedAck(request, err)
		}
		return nil, err
	}
	e.ledger.recordCall(method, request, response)
	return response, nil
}

// invoke waits for the answer even if the client gives up: the call may still
// take effect, and the proxy must know.
func (e *Emulator) invoke(ctx context.Context, method broker.Method, request []byte) (response []byte, err error) {
	ctx, cancel := outlive(ctx)
	defer cancel()
	err = e.conn.Invoke(ctx, string(method), request, &response)
	return response, err
}

// outlive returns a context that ends halfCloseGrace after ctx does.
func outlive(ctx context.Context) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(halfCloseGrace):
			cancel()
		case <-longer.Done():
		}
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// StreamingPull passes on a stream.
func (e *Emulator) StreamingPull(ctx context.Context, first []byte, client broker.Stream) error {
	upstreamCtx, cancel := outlive(ctx)
	defer cancel()
	stream, err := e.conn.NewStream(upstreamCtx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, string(broker.StreamingPull))
	if err != nil {
		return err
	}
	subscription := decode[pb.StreamingPullRequest](first).Subscription
	defer e.ledger.openStream(subscription)()

	up := &upstream{stream: stream}
	forward := func(request []byte) {
		up.send(request, func() { e.ledger.recordStreamRequest(subscription, decode[pb.StreamingPullRequest](request)) })
	}
	forward(first)
	defer context.AfterFunc(ctx, up.halfClose)()
	go func() {
		defer up.halfClose()
		for request, err := client.Recv(); err == nil; request, err = client.Recv() {
			forward(request)
		}
	}()

	var undelivered []string // What arrived after the client had gone.
	for {
		var response []byte
		if err := stream.RecvMsg(&response); err != nil {
			e.nack(upstreamCtx, subscription, undelivered)
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		received := decode[pb.StreamingPullResponse](response).ReceivedMessages
		// Even if the client has gone: the next delivery is a repeat, and out of order.
		e.ledger.recordDelivery(subscription, received)
		if ctx.Err() != nil || client.Send(response) != nil {
			undelivered = append(undelivered, ackIDs(received)...)
		}
	}
}

// nack hands messages back. If it fails, their leases run out instead.
func (e *Emulator) nack(ctx context.Context, subscription string, ackIDs []string) {
	for chunk := range slices.Chunk(ackIDs, 1000) {
		if request, err := proto.Marshal(&pb.ModifyAckDeadlineRequest{Subscription: subscription, AckIds: chunk}); err == nil {
			_, _ = e.Call(ctx, broker.ModifyAckDeadline, request)
		}
	}
}

// upstream is the sending side of a stream, which gRPC lets one goroutine use
// at a time. Its errors show on the receiving side.
type upstream struct {
	mu     sync.Mutex
	stream grpc.ClientStream
	closed bool
}

// send records and sends a request, unless the stream is half-closed.
func (u *upstream) send(request []byte, record func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		record()
		_ = u.stream.SendMsg(request)
	}
}

func (u *upstream) halfClose() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.closed = true
	_ = u.stream.CloseSend()
}
