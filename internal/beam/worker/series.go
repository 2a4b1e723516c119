package worker

import "context"

type seriesKey struct{}

// WithSeries returns the context for a harness of a named job on Flink.
func WithSeries(ctx context.Context, series string) context.Context {
	return context.WithValue(ctx, seriesKey{}, series)
}

// Series identifies a named job's state: it is the same through every restart
// and resume, and new after a drain. It is empty for any other job.
func Series(ctx context.Context) string {
	series, _ := ctx.Value(seriesKey{}).(string)
	return series
}

// Task identifies the subtask that runs the bundle. Flink gives a restarted one
// a new ID, so what is cached under it is never older than Beam's state.
func (b *Bundle) Task() string { return b.task }
