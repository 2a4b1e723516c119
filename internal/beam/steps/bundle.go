package steps

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/coder"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"

	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

// A bundle is what is known of a running bundle. Its job's lock guards it.
type bundle struct {
	worker  *Worker
	stageID string
	mark    stacks.Mark
	began   time.Time

	// These are as of its latest report.
	elements map[string]int64 // By collection.
	user     map[metrics.UserMetric]metrics.UserValue
	millis   map[string]int64 // By transform.
	// entered is the transform that Beam last saw an element enter.
	entered string

	// changed is when each count was seen to change, and reported when the report came.
	changed  map[string]time.Time
	reported time.Time

	// asked says that a request for a report is on its way.
	asked bool
	// moved is when anything was last seen to move: a count, a timer, or the innermost call on the stack.
	moved     time.Time
	innermost string
	// Beam does not count timers, so timerCalls does. The bundle's goroutine adds to it without the lock.
	timerCalls     atomic.Int64
	timerCallsSeen int64
	timerFired     time.Time

	stall stall
}

var userKinds = map[string]metrics.UserKind{
	"beam:metric:user:sum_int64:v1":          metrics.UserCounter,
	"beam:metric:user:latest_int64:v1":       metrics.UserGauge,
	"beam:metric:user:distribution_int64:v1": metrics.UserDistribution,
}

const (
	elementCount = "beam:metric:element_count:v1"
	totalMillis  = "beam:metric:ptransform_execution_time:total_msecs:v1"
)

// take reads a report, whose values count from the bundle's start.
func (b *bundle) take(report []*pipepb.MonitoringInfo, now time.Time) {
	elements, user := map[string]int64{}, map[metrics.UserMetric]metrics.UserValue{}
	for _, info := range report {
		labels := info.GetLabels()
		kind, isUsers := userKinds[info.GetUrn()]
		switch transform := labels["PTRANSFORM"]; {
		case info.GetUrn() == elementCount:
			id := labels["PCOLLECTION"]
			elements[id] = max(elements[id], numbers(info)[0])
		case info.GetUrn() == totalMillis && b.asked:
			millis := numbers(info)[0]
			if millis > b.millis[transform] {
				b.entered = transform
			}
			b.millis[transform] = millis
		case isUsers && labels["NAMESPACE"] != metrics.Namespace: // Ours are in /metrics already.
			m := metrics.UserMetric{Kind: kind, Step: b.stepName(transform), Namespace: labels["NAMESPACE"], Name: labels["NAME"]}
			user[m] = userValue(kind, numbers(info), user[m])
		}
	}
	for m, value := range user {
		m.Record(b.user[m], value)
	}
	for id, n := range elements {
		if before, known := b.elements[id]; b.asked && (!known || n != before) {
			b.changed[id], b.moved = now, now
		}
	}
	if b.moved.Equal(now) && !b.stall.emits {
		b.stall = stall{}
	}
	b.elements, b.user, b.reported = elements, user, now
}

// numbers decodes a metric's payload, which has four integers at most.
func numbers(info *pipepb.MonitoringInfo) (n [4]int64) {
	for i, payload := 0, bytes.NewReader(info.GetPayload()); i < len(n) && payload.Len() > 0; i++ {
		n[i], _ = coder.DecodeVarInt(payload) // The harness of this process has just encoded it.
	}
	return n
}

// userValue adds a payload to other, which is what the step's other transforms have of the same metric.
func userValue(kind metrics.UserKind, n [4]int64, other metrics.UserValue) metrics.UserValue {
	switch {
	case kind == metrics.UserCounter:
		return metrics.UserValue{Sum: other.Sum + n[0]}
	case kind == metrics.UserGauge:
		return metrics.UserValue{Sum: n[1]} // A gauge's payload has its time first.
	case other.Count == 0:
		return metrics.UserValue{Count: n[0], Sum: n[1], Min: n[2], Max: n[3]}
	default:
		return metrics.UserValue{Count: other.Count + n[0], Sum: other.Sum + n[1], Min: min(other.Min, n[2]), Max: max(other.Max, n[3])}
	}
}

// stage returns the bundle's stage. That is empty until the harness has fetched it,
// which happens only once the stage's first bundle has begun.
func (b *bundle) stage() *stage {
	if s := b.worker.stages[b.stageID]; s != nil {
		return s
	}
	return new(stage)
}

func (b *bundle) stepName(transform string) string {
	if step, found := b.stage().stepOf[transform]; found {
		return b.worker.job.Steps[step].Name
	}
	return transform
}

func (b *bundle) addCountsTo(total counts) {
	for collection, ids := range b.stage().counted {
		for _, id := range ids {
			total[id] += b.elements[collection]
		}
	}
}
