package worker

import (
	"regexp"
	"runtime"
	"strings"
)

// doFnError finds what a DoFn returned, below Beam's account of the DoFn.
var doFnError = regexp.MustCompile(`DoFn\[UID:\d+, PID:[^,]*, Name: ([^\]]*)\] (?:returned error|failed):?\s*(?:caused by:)?\s*([^\n]*)`)

// StepErrorIn finds, in the text of one of Beam's errors, the DoFn that failed and what it said.
func StepErrorIn(text string) (step, cause string, found bool) {
	match := doFnError.FindStringSubmatch(text)
	if match == nil {
		return "", "", false
	}
	return shortName(match[1]), match[2], true
}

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
