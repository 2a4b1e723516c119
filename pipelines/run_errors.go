package pipelines

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// failure is the error of a job that failed: its cause, and the runner's trace.
type failure struct {
	cause error
	trace string
}

func (f *failure) Error() string { return f.cause.Error() }
func (f *failure) Unwrap() error { return f.cause }

// summarized prints the trace of the failure within it only for %+v.
type summarized struct{ error }

func (s summarized) Unwrap() error { return s.error }

func (s summarized) Format(state fmt.State, verb rune) {
	fmt.Fprintf(state, fmt.FormatString(state, verb), s.Error())
	if f, ok := errors.AsType[*failure](s.error); ok && verb == 'v' && state.Flag('+') {
		_, _ = io.WriteString(state, "\n\n"+f.trace)
	}
}

func join(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return summarized{err}
	}
	return nil
}

// doFnError finds what a DoFn returned or panicked with, below Beam's account of
// the DoFn.
var (
	doFnError  = regexp.MustCompile(`DoFn\[UID:\d+, PID:[^,]*, Name: ([^\]]*)\] (?:returned error|failed):?\s*(?:caused by:)?\s*([^\n]*)`)
	doFnPanic  = regexp.MustCompile(`panic: ([^\n]*)`)
	undeclared = regexp.MustCompile(`[^\n]*(not found\. Register|failed to find external key|unregistered)[^\n]*`)
)

// explain turns a job's outcome into a failure with a cause of one line.
func explain(outcome error) error {
	if outcome == nil {
		return nil
	}
	trace := outcome.Error()
	return &failure{causeIn(trace), trace}
}

func causeIn(trace string) error {
	if cause := worker.FailureIn(trace); cause != nil {
		return cause
	}
	if match := undeclared.FindString(trace); match != "" {
		return errs.Permanent(fmt.Errorf("a DoFn, function or type is not registered with Beam: %s", strings.TrimSpace(match)))
	}
	if match := doFnError.FindStringSubmatch(trace); match != nil {
		return fmt.Errorf("%s failed: %s", match[1][strings.LastIndexByte(match[1], '/')+1:], match[2])
	}
	if match := doFnPanic.FindString(trace); match != "" {
		return fmt.Errorf("a DoFn failed: %s", strings.TrimSpace(strings.Split(match, " goroutine ")[0]))
	}
	lines := strings.Split(strings.TrimSpace(trace), "\n")
	return fmt.Errorf("the job failed: %.500s", strings.TrimSpace(lines[len(lines)-1]))
}
