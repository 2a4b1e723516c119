package worker

import (
	"fmt"
	"regexp"
	"runtime"
	"strings"
)

// quoting finds where Beam begins to repeat a DoFn's error, a panic's value or a decoder's error.
var quoting = regexp.MustCompile(`DoFn\[UID:\d+, PID:.*?, Name: (.*?)\] failed:\s*|panic: |decode failed`)

// SplitTrace parts the words of Beam and the runner from what they quote. That
// may hold any payload, even an earlier trace, so nothing in it is taken for
// theirs. step is the full name of the DoFn that said it, if one returned an error.
func SplitTrace(trace string) (runners, step, said string) {
	at := quoting.FindStringSubmatchIndex(trace)
	if at == nil {
		return trace, "", ""
	}
	if at[2] >= 0 {
		step = trace[at[2]:at[3]]
	}
	return trace[:at[0]], step, trace[at[1]:]
}

// StepErrorIn finds, in the text of one of Beam's errors, the DoFn that failed and what it said.
func StepErrorIn(text string) (step, cause string, found bool) {
	_, step, said := SplitTrace(text)
	cause, _, _ = strings.Cut(said, "\n")
	return shortName(step), cause, step != ""
}

// PanicText words a recovered value as Beam would. Only its type tells a later
// step's error, which emit passes on as a panic, from a copy of one in a payload.
func PanicText(panicked any) string {
	if fmt.Sprintf("%T", panicked) == "*exec.doFnError" {
		return fmt.Sprint(panicked)
	}
	return fmt.Sprint("panic: ", panicked)
}

// AssertionPackage begins the name of each DoFn of Beam's package passert.
const AssertionPackage = "github.com/apache/beam/sdks/v2/go/pkg/beam/testing/passert."

// stackTrace finds the start of Go's or of Java's.
var stackTrace = regexp.MustCompile(`\n(goroutine \d|\tat )`)

// PanickedStep names the DoFn that is panicking. Call it from a deferred function.
func PanickedStep() string {
	callers := make([]uintptr, 256)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
	// It is the last function before Beam's, counted from the panic.
	step, panicking := "a step", false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch name := frame.Function; {
		case name == "runtime.gopanic":
			panicking = true
		case !panicking, strings.HasPrefix(name, "reflect."):
		case strings.HasPrefix(name, "github.com/apache/beam/"):
			return step
		default:
			step = shortName(name)
		}
	}
	return step
}

func shortName(function string) string { return function[strings.LastIndexByte(function, '/')+1:] }
