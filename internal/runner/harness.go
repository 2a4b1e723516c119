package runner

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/container/tools"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"
)

// stopKey finds, in the context of one of our workers, the function that cancels it.
type stopKey struct{}

// runHarness runs one worker until ctx ends or the runner lets go of it, and calls stop then.
func runHarness(ctx context.Context, stop context.CancelFunc, req *fnpb.StartWorkerRequest) error {
	defer stop()
	ctx = grpcx.WriteWorkerID(context.WithValue(ctx, stopKey{}, stop), req.GetWorkerId())

	var opts harness.Options
	if endpoint := req.GetProvisionEndpoint().GetUrl(); endpoint != "" {
		// Without an answer the worker merely forgoes the runner's optional features.
		if info, err := tools.ProvisionInfo(ctx, endpoint); err == nil {
			opts.RunnerCapabilities = info.GetRunnerCapabilities()
		}
	}
	return harness.MainWithOptions(ctx, req.GetLoggingEndpoint().GetUrl(), req.GetControlEndpoint().GetUrl(), opts)
}

// The dialer is the one place where Beam lets us at a harness's streams. Workers that are not
// ours dial as before.
func init() {
	dial := grpcx.Dial
	grpcx.Dial = func(ctx context.Context, endpoint string, timeout time.Duration) (*grpc.ClientConn, error) {
		stop, ours := ctx.Value(stopKey{}).(context.CancelFunc)
		if !ours {
			return dial(ctx, endpoint, timeout)
		}
		conn, err := connect(endpoint, grpc.WithStreamInterceptor(guardControl(stop)))
		if err == nil {
			// A bundle that never returns must not keep the worker's connections open.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

func guardControl(stop context.CancelFunc) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, opts...)
		if err != nil || !strings.HasSuffix(method, ".BeamFnControl/Control") {
			return stream, err
		}
		return &controlStream{ClientStream: stream, stop: stop}, nil
	}
}

// A controlStream hides its end from the harness until every instruction has been answered.
// On seeing the end, the harness closes the channel that running bundles answer on, and one
// that ends at that moment, as a cancelled bundle does, would crash the process.
type controlStream struct {
	grpc.ClientStream
	stop       context.CancelFunc
	unanswered sync.WaitGroup
}

func (s *controlStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err == nil {
		s.unanswered.Add(1)
		return nil
	}
	s.stop()
	s.unanswered.Wait()
	return err
}

func (s *controlStream) SendMsg(m any) error {
	defer s.unanswered.Done()
	if response, ok := m.(*fnpb.InstructionResponse); ok {
		// An error that quotes binary data would not encode, and its text would be lost.
		response.Error = strings.ToValidUTF8(response.Error, "\uFFFD")
	}
	return s.ClientStream.SendMsg(m)
}
