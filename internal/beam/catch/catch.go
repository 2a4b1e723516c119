// Package catch lets a bundle go on after a ParDo has failed on one element.
//
// Beam marks such a ParDo as broken, and fails the bundle. This package puts a node of
// its own before the ParDo in the worker's plan, which takes the error and mends the mark.
// It reaches private fields by name, so a Beam that renames one makes it panic, and its tests fail.
package catch

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"

	"github.com/beampubsub/beampubsub/internal/beam/graphedit"
)

// A Handler is asked about an element on which a step has failed before it put
// anything out. It returns nil to let the bundle fail, or takes the element by
// returning a function, which is then called with the cause. The element is
// valid only until that call returns.
type Handler func(*Step, *exec.FullValue) (taken func(cause error, panicked bool))

// A Step is a ParDo whose errors can be caught. It is for the goroutine that runs its bundle.
type Step struct {
	*exec.ParDo
	// Passed counts the elements on which the ParDo has not failed. The caller
	// may reset it.
	Passed int

	handler Handler
	status  *exec.Status
	outputs []*int64
}

// Behind gives handler the failures of the wanted ParDos that are fused with an
// output, and returns those steps by their transform IDs. Call it at the start
// of each bundle.
func Behind(output exec.ElementProcessor, wanted func(id string) bool, handler Handler) map[string]*Step {
	steps := map[string]*Step{}
	var visit func(link *exec.Node)
	visitAll := func(links []exec.Node) {
		for i := range links {
			visit(&links[i])
		}
	}
	visit = func(link *exec.Node) {
		if parDo, bare := (*link).(*exec.ParDo); bare && wanted(parDo.PID) {
			*link = wrap(parDo)
		}
		switch node := (*link).(type) {
		case *exec.PCollection:
			visit(&node.Out)
		case *exec.WindowInto:
			visit(&node.Out)
		case *exec.Multiplex:
			visitAll(node.Out)
		case *exec.ParDo:
			visitAll(node.Out)
		case *Step:
			node.handler, steps[node.PID] = handler, node
			visitAll(node.Out)
		}
	}
	if first, ok := output.(exec.Node); ok {
		visit(&first)
	}
	return steps
}

// wrap returns a Step, or the ParDo itself if Beam does not count one of its outputs.
func wrap(parDo *exec.ParDo) exec.Node {
	s := &Step{ParDo: parDo, status: graphedit.Field[exec.Status](parDo, "status")}
	for _, out := range parDo.Out {
		counter, _ := out.(*exec.PCollection)
		if sink, leavesStage := out.(*exec.DataSink); leavesStage {
			counter = sink.PCol
		}
		if counter == nil {
			return parDo
		}
		s.outputs = append(s.outputs, graphedit.Field[int64](counter, "bundleElementCount"))
	}
	return s
}

// ProcessElement implements [exec.ElementProcessor].
func (s *Step) ProcessElement(ctx context.Context, element *exec.FullValue, groups ...exec.ReStream) (err error) {
	before, broken, returned := s.putOut(), *s.status != exec.Active, false
	defer func() {
		if returned && err == nil {
			s.Passed++
			return
		}
		// Once the step has put something out, a retry would repeat that output,
		// and the failure may be a later step's.
		if s.putOut() != before || broken {
			return
		}
		taken := s.handler(s, element)
		switch {
		case taken == nil:
			return
		case returned:
			taken(*graphedit.Field[error](err, "err"), false)
		default:
			taken(fmt.Errorf("panic: %v", recover()), true)
		}
		*s.status, err = exec.Active, nil
	}()
	err = s.ParDo.ProcessElement(ctx, element, groups...)
	returned = true
	return err
}

func (s *Step) putOut() (elements int64) {
	for _, count := range s.outputs {
		elements += atomic.LoadInt64(count)
	}
	return elements
}
