// Package worker gives DoFns what Beam's Go SDK does not: word that a bundle
// has failed or been committed, and a close when their worker ends.
//
// It does so through Beam's harness hooks. They are needed because, as of Beam 2.78,
// BundleFinalization.RegisterCallback silently fires only for a plan's first bundle,
// a DoFn never hears that its bundle failed, and Teardown is never called.
package worker

import (
	"context"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/hooks"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/beam/steps"
)

const hookName = "beampubsub"

func init() {
	hooks.RegisterHook(hookName, func([]string) hooks.Hook {
		return hooks.Hook{Init: onInit, Req: onRequest, Resp: onResponse}
	})
	if err := hooks.EnableHook(hookName); err != nil {
		panic(err)
	}
}

type (
	workerKey     struct{}
	bundleKey     struct{}
	finalizingKey struct{} // marks a FinalizeBundle request that was hidden from the harness
)

// The hooks below run under one process-wide lock, and must never block.

func onInit(ctx context.Context) (context.Context, error) {
	w := jobOf(ctx).newWorker()
	context.AfterFunc(ctx, w.close)
	return context.WithValue(ctx, workerKey{}, w), nil
}

func onRequest(ctx context.Context, req *fnpb.InstructionRequest) (context.Context, error) {
	w, ok := ctx.Value(workerKey{}).(*worker)
	if !ok {
		return ctx, nil
	}
	if req.GetProcessBundle() != nil {
		b := &Bundle{
			Runner: runner.Of(ctx, req.GetInstructionId()), Steps: steps.Of(ctx),
			worker: w, task: req.GetProcessBundle().GetProcessBundleDescriptorId(), began: w.commits.tick(), afterDrain: w.flinkDrains.Load(),
		}
		w.job.activity.begin(b)
		return context.WithValue(steps.BeginBundle(ctx, req), bundleKey{}, b), nil
	}
	if finalize := req.GetFinalizeBundle(); finalize != nil {
		if harnessWaits := w.commits.finalize(finalize.GetInstructionId()); !harnessWaits {
			// The harness would log an error for a bundle that it has no
			// record of, so it gets a request that does nothing.
			req.Request = &fnpb.InstructionRequest_Register{Register: &fnpb.RegisterRequest{}}
			return context.WithValue(ctx, finalizingKey{}, true), nil
		}
	}
	return ctx, nil
}

func onResponse(ctx context.Context, req *fnpb.InstructionRequest, resp *fnpb.InstructionResponse) error {
	if ctx.Value(finalizingKey{}) != nil {
		resp.Response = &fnpb.InstructionResponse_FinalizeBundle{FinalizeBundle: &fnpb.FinalizeBundleResponse{}}
		return nil
	}
	b, ok := ctx.Value(bundleKey{}).(*Bundle)
	if !ok {
		return nil
	}
	defer b.worker.job.activity.end(b)
	done := resp.GetProcessBundle()
	sent, selfContained := takeOutput(ctx, req.GetInstructionId())
	b.Sent = sent
	if resp.GetError() == "" && ctx.Err() != nil {
		resp.Error = "the worker ended during the bundle" // The harness reports success.
	}
	if done == nil || resp.GetError() != "" {
		resp.Error = b.explain(resp.GetError())
		if b.Runner.CommitsToMemory {
			b.worker.job.Halt()
		}
		b.end(false)
		return nil
	}
	b.worker.endForeignStreams(ctx, done)
	done.RequiresFinalization = b.worker.commits.succeed(b, req.GetInstructionId(), done.RequiresFinalization, selfContained)
	return nil
}

// RegisterSetting declares a pipeline option that configures a worker's process
// and not a DoFn. Call it from an init function. After set, every harness of a
// job submitted from this process calls apply with the value as it starts.
//
// A worker pool does not import its jobs' options, and so never sees it.
func RegisterSetting(name string, apply func(value string)) (set func(value string)) {
	hooks.RegisterHook(name, func([]string) hooks.Hook {
		return hooks.Hook{Init: func(ctx context.Context) (context.Context, error) {
			if value := beam.PipelineOptions.Get(name); value != "" {
				go apply(value) // Off the hook lock.
			}
			return ctx, nil
		}}
	})
	if err := hooks.EnableHook(name); err != nil {
		panic(err)
	}
	return func(value string) { beam.PipelineOptions.Set(name, value) }
}
