// Package timerfix makes the timers of Beam's Go SDK work on Prism and Flink. A
// worker passes it the stages that it fetches, and the input of its bundles.
//
// beam_test.go pins each fault of Beam that is mended here, and fails when Beam
// has mended it too.
package timerfix

import (
	"reflect"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx"
	v1pb "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/graphx/v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/protox"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	fnpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/fnexecution_v1"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
)

// wrapped has a *sync.Once for each type of DoFn that [Mend] has seen.
var wrapped sync.Map

// Mend has this process call a ParDo's DoFn through a [method], if it has timers.
// Beam offers that only for all DoFns of a type.
func Mend(pardo *pipepb.ParDoPayload) {
	if len(pardo.GetTimerFamilySpecs()) == 0 {
		return
	}
	// Errors are ignored: the harness decodes the DoFn next, and reports them.
	var payload v1pb.TransformPayload
	if protox.DecodeBase64(string(pardo.GetDoFn().GetPayload()), &payload) != nil {
		return
	}
	_, fn, _, _, _, err := graphx.DecodeMultiEdge(payload.GetEdge())
	if err != nil || fn == nil || fn.Recv == nil {
		return
	}
	doFnType := reflectx.SkipPtr(reflect.TypeOf(fn.Recv))
	once, _ := wrapped.LoadOrStore(doFnType, new(sync.Once))
	once.(*sync.Once).Do(func() { reflectx.RegisterStructWrapper(doFnType, wrapMethods) })
}

// EndOnce edits a message from the runner, so that it marks the end of each
// step's timers only once.
//
// A runner ends each family of timers, and the harness waits for exactly one end
// for each step: with more, it can wait for ever. Prism and Flink send all of a
// bundle's ends in its last message, so no timer follows the end that is kept.
func EndOnce(input *fnpb.Elements) {
	type step struct{ bundle, transform string }
	ended := map[step]bool{}
	for _, family := range input.GetTimers() {
		if s := (step{family.GetInstructionId(), family.GetTransformId()}); family.GetIsLast() {
			// The entry stays, since the harness answers each family that it has seen.
			family.IsLast, ended[s] = !ended[s], true
		}
	}
}
