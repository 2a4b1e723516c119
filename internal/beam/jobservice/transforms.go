package jobservice

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"google.golang.org/protobuf/proto"
)

// parDoOf returns nil for any other kind of transform.
func parDoOf(transform *pipepb.PTransform) *pipepb.ParDoPayload {
	var pardo pipepb.ParDoPayload
	if spec := transform.GetSpec(); spec.GetUrn() != graphx.URNParDo || proto.Unmarshal(spec.GetPayload(), &pardo) != nil {
		return nil
	}
	return &pardo
}

// hasState counts timers as state.
func hasState(pardo *pipepb.ParDoPayload) bool {
	return len(pardo.GetStateSpecs())+len(pardo.GetTimerFamilySpecs()) > 0
}

// partsOfReshuffles returns the IDs of the steps that Flink replaces with its own reshuffle.
func partsOfReshuffles(components *pipepb.Components) (ids []string) {
	for _, transform := range components.GetTransforms() {
		if transform.GetSpec().GetUrn() == graphx.URNReshuffle {
			ids = append(ids, transform.GetSubtransforms()...)
		}
	}
	return ids
}
