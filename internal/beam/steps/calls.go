package steps

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/beampubsub/beampubsub/internal/status/stacks"
)

const (
	execPackage    = "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec."
	harnessPackage = "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness."
)

// A call is one of a step's code that is on a bundle's stack.
type call struct {
	// transform is empty, and step -1, if the graph has no step for the call.
	transform string
	step      int
	// stack ends with the call, and leaves out how Beam came to make it.
	stack stacks.Stack
}

func (c call) frame() stacks.Frame { return c.stack[len(c.stack)-1] }

// callsOn returns the calls on a bundle's stack, the innermost first.
func (b *bundle) callsOn(stack stacks.Stack) (calls []call) {
	for i, previous := 0, ""; i < len(stack); i++ {
		transform := b.transformAt(stack[i:])
		if transform != "" && transform == previous { // A DoFn's method has called another of its type.
			calls = calls[:len(calls)-1]
		}
		if previous = transform; transform != "" {
			calls = append(calls, call{transform, b.stage().stepOf[transform], stack[:i+1]})
		}
	}
	// A step that the connector has added, or any in a job whose submitter sent no graph.
	if beams := stack.Index(execPackage); calls == nil && beams > 0 && stack.Index(execPackage+"(*ParDo)") >= 0 {
		return []call{{step: -1, stack: stack[:beams]}}
	}
	return calls
}

var (
	// Each ParDo that a call lies within has one parDoFrame on the stack.
	parDoFrame  = regexp.MustCompile(`/exec\.\(\*ParDo\)\.(StartBundle|processSingleWindow|ProcessTimers|FinishBundle)$`)
	finishFrame = regexp.MustCompile(`/exec\..*FinishBundle`)
)

func countFrames(stack stacks.Stack, function *regexp.Regexp) (n int) {
	for _, frame := range stack {
		if function.MatchString(frame.Function) {
			n++
		}
	}
	return n
}

// transformAt returns the transform of the bundle's stage whose code has the first frame of stack, or "".
//
// Several can have the same code, so signs choose among them, the strongest first: Beam
// has begun to set it up; it has as many ParDos before it as the stack shows; an element
// last entered it, or a step that it leads to. Beam sets up later steps first, so a tie
// goes to the earliest.
func (b *bundle) transformAt(stack stacks.Stack) (found string) {
	stage, function, best := b.stage(), plain(stack[0].Function), -1
	for transform, step := range stage.stepOf {
		if !slices.ContainsFunc(stage.code[step], func(code string) bool { return function == code || strings.HasPrefix(function, code+".") }) {
			continue
		}
		signs := 0
		if _, begun := b.millis[transform]; begun {
			signs += 4
		}
		if countFrames(stack, parDoFrame) == len(stage.parDosTo(transform)) {
			signs += 2
		}
		if transform == b.entered || slices.Contains(stage.parDosTo(b.entered), transform) {
			signs++
		}
		if signs > best || signs == best && (step < stage.stepOf[found] || step == stage.stepOf[found] && transform < found) {
			found, best = transform, signs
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

var (
	module = strings.TrimSuffix(reflect.TypeFor[call]().PkgPath(), "internal/beam/steps")
	// between matches the frames by which the connector calls a function of the user's.
	between = regexp.MustCompile(`^(` + regexp.QuoteMeta(module) + `(connector|internal)/|github\.com/apache/beam/|reflect\.)`)
	// waits matches the packages in which the connector's own code waits.
	waits = regexp.MustCompile(`^(runtime|sync|time|os|io|bufio|compress|context|net|syscall|internal|google\.golang\.org|cloud\.google\.com|golang\.org|github\.com/googleapis)[./]`)
)

// usersFrame returns, for a call of one of our steps, the function of the user's that it is in, such as a TimestampFunc.
func (c call) usersFrame() (_ stacks.Frame, found bool) {
	for _, frame := range slices.Backward(c.stack) {
		if !between.MatchString(frame.Function) {
			return frame, !waits.MatchString(frame.Function)
		}
	}
	return stacks.Frame{}, false
}
