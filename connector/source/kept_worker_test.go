package source

import (
	"context"
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	"google.golang.org/grpc/codes"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// scriptedRunner plays a runner like Dataflow against the harness's hooks and
// one reader, with a real broker. Its one worker lasts until the test ends.
type scriptedRunner struct {
	*pubsubtest.Kit
	t      *testing.T
	sub    string
	worker context.Context
	fn     *readFn

	at        position // The restriction that it has committed.
	bundles   int
	committed map[string]int // How often each payload is in committed output.
}

func newScriptedRunner(t *testing.T, options ...Option) *scriptedRunner {
	t.Parallel()
	r := &scriptedRunner{t: t, sub: "sub-" + t.Name(), at: start, committed: map[string]int{}}
	r.Kit = pubsubtest.New(t, pubsubtest.Topic("orders", r.sub))
	r.fn = newReadFn(r.Subscription(r.sub), append(options, Connect(r.Connection())))
	// This runner has no logging service. Otherwise the hooks start as in a harness.
	hooks.RegisterHook(harness.DefaultRemoteLoggingHook, func([]string) hooks.Hook { return hooks.Hook{} })
	hooks.SerializeHooksToOptions()
	hooks.DeserializeHooksFromOptions(t.Context())
	var err error
	if r.worker, err = hooks.RunInitHooks(t.Context()); err != nil {
		t.Fatal(err)
	}
	return r
}

// process runs one bundle, and commits its output if it succeeds.
func (r *scriptedRunner) process() (id string, err error) {
	r.bundles++
	request := &fnpb.InstructionRequest{InstructionId: fmt.Sprint("process_bundle-", r.bundles), Request: &fnpb.InstructionRequest_ProcessBundle{
		ProcessBundle: &fnpb.ProcessBundleRequest{ProcessBundleDescriptorId: "stage"},
	}}
	ctx := hooks.RunRequestHooks(r.worker, request)
	tracker, output := r.fn.CreateTracker(r.at), maps.Clone(r.committed)
	watermark := r.fn.CreateWatermarkEstimator(r.fn.InitialWatermarkEstimatorState(0, r.at, nil))
	_, err = r.fn.ProcessElement(ctx, watermark, nil, tracker, []byte("0"),
		func(_ beam.EventTime, m connector.Message) { output[string(m.Data)]++ }, func(beam.EventTime, probe) {})

	response := &fnpb.InstructionResponse{Response: &fnpb.InstructionResponse_ProcessBundle{ProcessBundle: new(fnpb.ProcessBundleResponse)}}
	if err != nil {
		response = &fnpb.InstructionResponse{Error: err.Error()}
	} else {
		r.at, r.committed = tracker.GetRestriction().(position), output
	}
	hooks.RunResponseHooks(ctx, request, response)
	return request.InstructionId, err
}

func (r *scriptedRunner) mustProcess() (id string) {
	r.t.Helper()
	id, err := r.process()
	if err != nil {
		r.t.Fatal(err)
	}
	return id
}

func (r *scriptedRunner) finalize(id string) {
	hooks.RunRequestHooks(r.worker, &fnpb.InstructionRequest{Request: &fnpb.InstructionRequest_FinalizeBundle{
		FinalizeBundle: &fnpb.FinalizeBundleRequest{InstructionId: id},
	}})
}

// runUntil runs and finalizes bundles until condition holds.
func (r *scriptedRunner) runUntil(what string, condition func() bool) {
	r.t.Helper()
	r.Eventually(what, func() bool {
		r.finalize(r.mustProcess())
		return condition()
	})
}

// read publishes a message, and returns the bundle that emitted it, not yet finalized.
func (r *scriptedRunner) read(payload string) (id string) {
	r.t.Helper()
	r.Publish("orders", pubsubtest.Text(payload)...)
	r.Eventually("a bundle with "+payload, func() bool {
		if id = r.mustProcess(); r.committed[payload] == 0 {
			r.finalize(id)
		}
		return r.committed[payload] > 0
	})
	return id
}

func (r *scriptedRunner) drain() {
	r.t.Helper()
	r.at = r.fn.TruncateRestriction(r.fn.CreateTracker(r.at), nil)
	r.runUntil("the read to end", func() bool { return r.at == finished })
}

func (r *scriptedRunner) allAcked() bool { return r.Stats(r.sub).Backlog == 0 }

func TestADroppedFinalizationBringsItsMessagesAgain(t *testing.T) {
	r := newScriptedRunner(t, FlowControl(1, 0))
	r.read("dropped")
	r.finalize(r.read("next"))
	r.runUntil("every ack", r.allAcked)
	if r.committed["dropped"] != 2 {
		t.Errorf("got %v, want the dropped message twice", r.committed)
	}
}

func TestABundleThatTheRunnerThrewAwayIsNotAcked(t *testing.T) {
	r := newScriptedRunner(t, IDAttribute("id"))
	r.Publish("orders", connector.Message{Data: []byte("tea"), Attributes: map[string]string{"id": "1"}})
	var before position
	r.Eventually("a bundle with the message", func() bool {
		before = r.at
		r.mustProcess()
		return len(r.committed) > 0
	})
	r.at, r.committed = before, map[string]int{}
	r.runUntil("every ack", r.allAcked)
	if r.committed["tea"] != 1 {
		t.Errorf("got %v, want the message once", r.committed)
	}
}

func TestADrainEndsOnlyOnceItsLastBundlesAreAcked(t *testing.T) {
	r := newScriptedRunner(t)
	r.finalize(r.read("last"))
	r.Publish("orders", pubsubtest.Text("unread")...)
	r.drain()
	if stats := r.Stats(r.sub); stats.Acked != 1 || stats.Backlog != 1 || stats.Outstanding != 0 || len(r.committed) != 1 {
		t.Errorf("got %v and %+v, want one acked and one handed back", r.committed, stats)
	}
}

func TestADrainHandsBackWhatIsNeverFinalized(t *testing.T) {
	r := newScriptedRunner(t)
	r.read("dropped")
	r.at = r.fn.TruncateRestriction(r.fn.CreateTracker(r.at), nil)
	r.Eventually("the read to end", func() bool {
		r.mustProcess()
		return r.at == finished
	})
	if stats := r.Stats(r.sub); stats.Acked != 0 || stats.Outstanding != 0 {
		t.Errorf("got %+v", stats)
	}
}

func TestARetryOnTheSameWorkerOutlivesTheFailure(t *testing.T) {
	r := newScriptedRunner(t)
	denial := r.Refuse(pubsubtest.StreamingPull, codes.PermissionDenied)
	r.Eventually("a bundle to fail", func() bool {
		_, err := r.process()
		return err != nil
	})
	denial.Heal()
	r.finalize(r.read("tea"))
	r.runUntil("every ack", r.allAcked)
}

func TestAReadThatMovesAwayLeavesNothingLeased(t *testing.T) {
	r := newScriptedRunner(t, ParkAfter(2*time.Second))
	r.read("tea")
	r.Eventually("the message to be handed back", func() bool {
		stats := r.Stats(r.sub)
		return stats.Nacked > 0 && stats.Outstanding == 0
	})
}
