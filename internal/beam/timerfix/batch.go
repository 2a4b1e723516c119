package timerfix

import (
	"reflect"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

const (
	batchPackage = "github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/batch"
	// windowEnd is the family of the timer that emits what is left of a window.
	windowEnd = "batchWindowEnd"
)

// Batches reports whether doFn is that of Beam's batch.GroupIntoBatches, and
// returns its MaxBufferingDuration, or zero if it has none.
func Batches(doFn any) (maxBuffering time.Duration, ok bool) {
	fn := reflect.Indirect(reflect.ValueOf(doFn))
	if fn.Kind() != reflect.Struct || fn.Type().PkgPath() != batchPackage || !fn.FieldByName("WindowEnd").IsValid() {
		return 0, false
	}
	if millis := fn.FieldByName("MaxBufferingMs"); millis.IsValid() {
		maxBuffering = time.Duration(millis.Int()) * time.Millisecond
	}
	return maxBuffering, true
}

// forBatch keeps the output time of a timer of GroupIntoBatches within its
// window, so that the watermark waits for the batch. Beam's timer for a
// window's end does not hold the watermark: messages would be acked before
// their batch is written, and with allowed lateness Prism would drop the batch
// unwritten.
func (p *provider) forBatch(timer timers.TimerMap) timers.TimerMap {
	timer.HoldTimestamp = min(timer.HoldTimestamp, p.window.MaxTimestamp())
	// When a batch is emitted and its buffering timer cleared, clear the window's
	// timer too. Prism keeps each setting of a timer until that fires or is
	// cleared, and in the global window it never fires. Do so only once the
	// watermark has moved: before that, a clear stalls its key.
	if bundle := worker.BundleOf(p.ctx); timer.Clear && timer.Family != windowEnd && bundle != nil && bundle.Job().Progressed() {
		p.Set(timers.TimerMap{Family: windowEnd, Clear: true})
	}
	return timer
}
