package source

import (
	"context"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/internal/beam/jobservice"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func init() { register.Function2x0(lendWorker) }

type borrowerKey struct{}

// lendWorker gives a test the context of a live worker.
func lendWorker(ctx context.Context, _ []byte) { ctx.Value(borrowerKey{}).(func(context.Context))(ctx) }

// The test plays Flink for a worker that acks what another has read.
func TestDeniedAcksFailAWorkerWithoutAReader(t *testing.T) {
	t.Parallel()
	ps := pubsubtest.New(t, pubsubtest.Topic("orders", "orders"))
	ps.Refuse(pubsubtest.Acknowledge, codes.PermissionDenied)
	server, err := jobservice.Prism()
	if err != nil {
		t.Fatal(err)
	}
	p, s := beam.NewPipelineWithRoot()
	beam.ParDo0(s, lendWorker, beam.Impulse(s))
	lent := make(chan context.Context)
	borrow := func(ctx context.Context) { lent <- ctx; <-t.Context().Done() }
	if _, err := server.Submit(context.WithValue(t.Context(), borrowerKey{}, borrow), p, jobservice.Options{}); err != nil {
		t.Fatal(err)
	}

	ctx, fn := runner.Flink.Attach(<-lent), &ackFn{Key: "read", Connection: ps.Connection()}
	ps.Eventually("a bundle to fail", func() bool {
		err = ackOneReceipt(ctx, fn, ps.Subscription("orders"))
		return err != nil
	})
	if cause := worker.FailureIn(err.Error()); !errs.IsPermanent(cause) || !strings.Contains(cause.Error(), "no permission") {
		t.Errorf("got %v, want the denial, as a failure that no restart mends", err)
	}
}

// ackOneReceipt runs a bundle, and finalizes it.
func ackOneReceipt(ctx context.Context, fn *ackFn, subscription string) error {
	request := &fnpb.InstructionRequest{InstructionId: "1", Request: &fnpb.InstructionRequest_ProcessBundle{ProcessBundle: &fnpb.ProcessBundleRequest{}}}
	bundle, given := hooks.RunRequestHooks(ctx, request), false
	err := fn.ProcessElement(bundle, subscription, func(r *receipt) bool {
		*r, given = receipt{Claim: "another worker's", AckIDs: []string{"id"}}, !given
		return given
	})
	hooks.RunResponseHooks(bundle, request, &fnpb.InstructionResponse{Response: &fnpb.InstructionResponse_ProcessBundle{ProcessBundle: &fnpb.ProcessBundleResponse{}}})
	hooks.RunRequestHooks(ctx, &fnpb.InstructionRequest{Request: &fnpb.InstructionRequest_FinalizeBundle{FinalizeBundle: &fnpb.FinalizeBundleRequest{InstructionId: "1"}}})
	return err
}
