// Package runner says which of Beam's runners is in use, and how the runners
// differ.
package runner

import (
	"context"
	"strings"
)

// Traits describe one runner. The zero value is the most careful guess.
type Traits struct {
	// FusesSideInputs says that a ParDo with a side input runs in the same
	// bundle as the step before it.
	FusesSideInputs bool
	// CommitsToMemory says that a crash loses whatever bundles have output and
	// later steps have not yet written. Such a runner has one worker, this process.
	CommitsToMemory bool
	// FinalizesAtOnce says that a bundle is finalized as soon as it is
	// committed. Otherwise that happens when a checkpoint completes.
	FinalizesAtOnce bool
	// Checkpoints says that a checkpoint waits for the running bundles, and fails the job if that takes too long.
	Checkpoints bool
	// SpinsAfterOutput says that the runner spins a core from the end of a
	// bundle's output until the bundle's response.
	SpinsAfterOutput bool
	// NeedsPlan says that a read is safe only if package launch has started its job.
	NeedsPlan bool
}

// The runners that package launch supports.
var (
	Prism = Traits{FusesSideInputs: true, CommitsToMemory: true, FinalizesAtOnce: true, SpinsAfterOutput: true, NeedsPlan: true}
	Flink = Traits{Checkpoints: true, NeedsPlan: true}
)

type traitsKey struct{}

// Attach returns a context whose workers know that they serve this runner.
func (t Traits) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, traitsKey{}, t)
}

// Attached returns the traits that were attached to ctx, or the zero value.
func Attached(ctx context.Context) Traits {
	t, _ := ctx.Value(traitsKey{}).(Traits)
	return t
}

// Of returns the traits that were attached to a worker's context. A worker that
// Beam started has none attached, so its runner is known by the form of an
// instruction's ID: Prism "inst001", Flink "1", and Dataflow
// "process_bundle-1".
func Of(ctx context.Context, instructionID string) Traits {
	if t := Attached(ctx); t != (Traits{}) {
		return t
	}
	switch strings.TrimRight(instructionID, "0123456789") {
	case "inst":
		return Prism
	case "":
		return Flink
	default:
		return Traits{}
	}
}
