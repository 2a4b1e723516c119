package steps

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

const (
	execPackage    = "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec."
	harnessPackage = "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness."
)

// A stall is a call in which a bundle has stayed, with no element moving. A nil
// stack means no stall.
type stall struct {
	since time.Time
	// step is -1 if the graph has no step for the call.
	step int
	// stack ends with the call, and leaves out how Beam came to make it.
	stack stacks.Stack
	// onRunner says that the call waits for the runner: to take its output, or to give it input or state.
	onRunner bool
}

// findStall is for a bundle whose counts have not moved. It finds the innermost call
// of any step's code on the bundle's stack.
func (b *bundle) findStall(snapshot stacks.Snapshot, now time.Time) {
	stack := snapshot.Find(b.mark, execPackage)
	found := stall{since: b.moved, step: -1}
	for i := 0; i < len(stack) && found.step < 0; i++ {
		if found.step = b.stepAt(stack[i:]); found.step >= 0 {
			// A DoFn's method may have called others of its type.
			end := i + 1
			for end < len(stack) && b.stepAt(stack[end:]) == found.step {
				end++
			}
			found.stack = stack[:end]
		}
	}
	if found.step < 0 && stack.Index(execPackage+"(*ParDo)") >= 0 { // As in a job whose submitter sent no graph.
		found.stack = stack[:stack.Index(execPackage)]
	}
	found.onRunner = found.stack.Index(harnessPackage) >= 0
	switch earlier := b.stall; {
	case len(found.stack) == 0: // The bundle waits for input.
		found.stack, b.moved = nil, now
	case earlier.stack != nil && (earlier.step != found.step || earlier.call() != found.call()): // As from one step's FinishBundle to the next's.
		found.since, b.moved = now, now
	}
	b.stall = found
}

func (s stall) call() string { return s.stack[len(s.stack)-1].Function }

// Each ParDo that a call lies within has one such frame on the stack.
var parDoFrame = regexp.MustCompile(`/exec\.\(\*ParDo\)\.(StartBundle|processSingleWindow|ProcessTimers|FinishBundle)$`)

// stepAt returns the step of the bundle's stage whose code has the first frame of
// stack, or -1.
//
// Several steps can have the same code, so two signs choose among them. The stronger
// is that the step has as many ParDos before it as the stack shows. The weaker is
// that it is the step that an element last entered, or lies on the way to that step.
func (b *bundle) stepAt(stack stacks.Stack) int {
	stage, function := b.stage(), plain(stack[0].Function)
	found, best := -1, -1
	for transform, step := range stage.stepOf {
		if !slices.ContainsFunc(b.worker.job.Steps[step].Transforms, func(t Transform) bool {
			return t.Code != "" && (function == plain(t.Code) || strings.HasPrefix(function, plain(t.Code)+"."))
		}) {
			continue
		}
		signs := 0
		if depth := len(slices.DeleteFunc(slices.Clone(stack), func(f stacks.Frame) bool { return !parDoFrame.MatchString(f.Function) })); depth == len(stage.parDosTo(transform)) {
			signs += 2
		}
		if transform == b.entered || slices.Contains(stage.parDosTo(b.entered), transform) {
			signs++
		}
		if signs > best || signs == best && step < found {
			found, best = step, signs
		}
	}
	return found
}

var typeArguments, decorations = regexp.MustCompile(`\[.*\]`), strings.NewReplacer("(*", "", ")", "", "%2e", ".")

// plain strips a frame's name, such as main.(*sumFn[...]).ProcessElement, so that it
// begins with the plain name of its type: main.sumFn.
func plain(function string) string {
	return decorations.Replace(typeArguments.ReplaceAllString(function, ""))
}

func (s stall) stepID(j *job) status.StepID { return j.stepID(s.step, path.Base(s.call())) }

func (s stall) problem(j *job, now time.Time) status.Problem {
	name, age := s.stepID(j).Step, status.Span(now.Sub(s.since))
	p := status.Problem{Kind: status.Waiting, Since: s.since, StepID: s.stepID(j), Stack: s.stack.String()}
	switch call := s.stack[len(s.stack)-1]; {
	case s.onRunner:
		p.What = fmt.Sprintf("Step %s has waited %s for the runner, as it does when a later step or a checkpoint is stuck.", name, age)
	case s.step >= 0 && j.Steps[s.step].Ours:
		p.What = fmt.Sprintf("Step %s has been in one call for %s. It waits for its calls or writes, and holds up the steps before it.", name, age)
	default:
		p.Kind = status.Hang
		p.What = fmt.Sprintf("Step %s hangs: it has been in one call for %s, at %s:%d, and has put nothing out.", name, age, path.Base(call.File), call.Line)
	}
	return p
}
