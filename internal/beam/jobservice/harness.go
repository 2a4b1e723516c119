package jobservice

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/container/tools"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/util/grpcx"
	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/steps"
	"github.com/beampubsub/beampubsub/internal/beam/timerfix"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// A tap watches the streams of one of our workers, in whose context it rides.
type tap struct {
	stop   context.CancelFunc             // ends the worker
	sent   func(bundle string, bytes int) // notes that a bundle gave the runner something to keep
	halted func() bool                    // reports that DoFns must get no more input
	unfit  error                          // if set, the answer to every instruction
	runner runner.Traits
	ends   lateEnds
	steps  *steps.Worker
	// shortIDs says that the runner wants a bundle's metrics by their short IDs alone.
	shortIDs bool
}

type tapKey struct{}

// runHarness runs one worker until ctx ends or the runner lets go of it, and calls stop then.
func runHarness(ctx context.Context, stop context.CancelFunc, req *fnpb.StartWorkerRequest) error {
	defer stop()
	ctx, sent := worker.WatchOutput(grpcx.WriteWorkerID(ctx, req.GetWorkerId()))
	job, t := ctx, &tap{stop: stop, sent: sent, runner: runner.Attached(ctx)}
	t.halted = func() bool { return t.unfit != nil || worker.Halted(job) }
	ctx = context.WithValue(ctx, tapKey{}, t)

	// A worker without its options still connects, and fails its first bundle. Flink
	// would wait for ever for a worker that stayed away, and Prism panics if a pool
	// refuses to start one.
	info, err := provisionInfo(ctx, req.GetProvisionEndpoint().GetUrl())
	if err != nil {
		t.unfit = fmt.Errorf("the worker could not fetch its job's options from the runner: %w", err)
	}
	if encoded := info.GetPipelineOptions().GetFields()[optionKey(flinkJobOption)].GetStringValue(); encoded != "" {
		var onFlink FlinkJob
		if err := json.Unmarshal([]byte(encoded), &onFlink); err != nil {
			t.unfit = fmt.Errorf("the worker cannot read its job's options, so run the same build as the submitter: %w", err)
		}
		ctx = timerfix.WithStandIns(onFlink.Rows.Attach(onFlink.Attach(ctx)))
	}
	outline := new(steps.Graph) // An earlier release's job has none, and runs all the same.
	_ = json.Unmarshal([]byte(info.GetPipelineOptions().GetFields()[optionKey(stepsOption)].GetStringValue()), outline)
	ctx, t.steps = steps.Watch(ctx, outline)

	// Package steps needs the metrics' names, which the harness leaves out if it knows of short IDs.
	t.shortIDs = slices.Contains(info.GetRunnerCapabilities(), harness.URNMonitoringInfoShortID)
	opts := harness.Options{RunnerCapabilities: slices.DeleteFunc(info.GetRunnerCapabilities(), func(urn string) bool { return urn == harness.URNMonitoringInfoShortID })}
	return harness.MainWithOptions(ctx, req.GetLoggingEndpoint().GetUrl(), req.GetControlEndpoint().GetUrl(), opts)
}

func provisionInfo(ctx context.Context, endpoint string) (*fnpb.ProvisionInfo, error) {
	if endpoint == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second) // Prism waits a minute for a worker.
	defer cancel()
	return tools.ProvisionInfo(ctx, endpoint)
}

// The dialer is the one place where Beam lets us at a harness's streams. Workers that are not
// ours dial as before.
func init() {
	dial := grpcx.Dial
	grpcx.Dial = func(ctx context.Context, endpoint string, timeout time.Duration) (*grpc.ClientConn, error) {
		t, ours := ctx.Value(tapKey{}).(*tap)
		if !ours {
			return dial(ctx, endpoint, timeout)
		}
		conn, err := connect(ctx, endpoint, grpc.WithStreamInterceptor(t.intercept), grpc.WithUnaryInterceptor(t.prepareStage))
		if err == nil {
			// A bundle that never returns must not keep the worker's connections open.
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
}

// prepareStage readies each stage that a worker fetches: it undoes the edits that
// were meant only for the runner, mends the timers, and tells package steps.
func (t *tap) prepareStage(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	err := call(ctx, method, req, reply, conn, opts...)
	if stage, ok := reply.(*fnpb.ProcessBundleDescriptor); ok {
		graphedit.Restore(stage)
		for _, step := range stage.GetTransforms() {
			timerfix.Mend(parDoOf(step))
		}
		t.steps.Fetched(stage)
	}
	return err
}

func (t *tap) intercept(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	switch {
	case err != nil:
		return nil, err
	case strings.HasSuffix(method, ".BeamFnControl/Control"):
		return newControlStream(stream, t), nil
	default:
		return dataStream{stream, t}, nil
	}
}

// A dataStream notes which bundles send elements or timers, or use state. Once the job is
// halted it empties what comes in, so that bundles run on nothing.
type dataStream struct {
	grpc.ClientStream
	*tap
}

func (s dataStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	input, _ := m.(*fnpb.Elements)
	timerfix.EndOnce(input)
	if s.halted() {
		for _, data := range input.GetData() {
			data.Data = nil
		}
		for _, timers := range input.GetTimers() {
			timers.Timers = nil
		}
	}
	return err
}

func (s dataStream) SendMsg(m any) error {
	switch m := m.(type) {
	case *fnpb.Elements:
		for _, data := range m.GetData() {
			if len(data.GetData()) > 0 {
				s.sent(data.GetInstructionId(), len(data.GetData()))
			}
		}
		for _, timers := range m.GetTimers() {
			if len(timers.GetTimers()) > 0 {
				s.sent(timers.GetInstructionId(), len(timers.GetTimers()))
			}
		}
		if s.runner.SpinsAfterOutput {
			return s.ends.send(s.ClientStream, m)
		}
	case *fnpb.StateRequest:
		if m.GetGet() == nil {
			s.sent(m.GetInstructionId(), len(m.GetAppend().GetData()))
		}
	}
	return s.ClientStream.SendMsg(m)
}
