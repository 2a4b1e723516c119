package worker

import (
	"context"
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
)

// TimeForCalls returns how long users' calls may go on, once a stop has begun.
// They get half of its budget, which leaves their bundles time to end.
func (j *Job) TimeForCalls() time.Duration { return time.Until(j.closeDeadline()) - j.budget/2 }

// NoteCancelledCalls is for a step that is about to fail its bundle only because
// its calls were cancelled.
func (j *Job) NoteCancelledCalls() { j.cancelledCalls.Store(true) }

// CancelledCalls reports whether some step called [Job.NoteCancelledCalls].
func (j *Job) CancelledCalls() bool { return j.cancelledCalls.Load() }

// Outlasting returns a context with the values of a bundle's, for goroutines
// that outlast the bundle. Beam's metrics do nothing with it, since they belong
// to the bundle's goroutine and would crash under concurrent use.
func Outlasting(ctx context.Context) context.Context {
	return withoutMetrics{context.WithoutCancel(ctx)}
}

type withoutMetrics struct{ context.Context }

var metricsPackage = reflect.TypeFor[metrics.Store]().PkgPath()

func (c withoutMetrics) Value(key any) any {
	if key != nil && reflect.TypeOf(key).PkgPath() == metricsPackage {
		return nil
	}
	return c.Context.Value(key)
}
