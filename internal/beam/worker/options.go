package worker

import "context"

// Options are what a runner tells a worker of its job.
type Options struct {
	// Parallelism is the number of subtasks on Flink.
	Parallelism int
	// Series is the value of [Series].
	Series string
	// ForeignStreams are the transform IDs of endless steps that are not ours, such as a periodic.Impulse.
	ForeignStreams []string
}

type optionsKey struct{}

// Attach returns the context for a harness of a job with these options.
func (o Options) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, optionsKey{}, o)
}

func optionsOf(ctx context.Context) Options {
	o, _ := ctx.Value(optionsKey{}).(Options)
	return o
}

// Series identifies a named job's state: it is the same through every restart
// and resume, and new after a drain. It is empty for any other job.
func Series(ctx context.Context) string { return optionsOf(ctx).Series }

// Task identifies the subtask that runs the bundle. Flink gives a restarted one
// a new ID, so what is cached under it is never older than Beam's state.
func (b *Bundle) Task() string { return b.task }
