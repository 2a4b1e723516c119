package worker

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"runtime"
	"strings"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// A DoFn's error reaches the submitter only as text, deep inside Beam's trace
// and perhaps Flink's. These marks let it be found again. A payload can hold
// them too, so they count only as the first line of one of our own DoFns' errors.
const (
	opening       = "beampubsub failed: "
	mayPass       = " [a restart may help]"
	cannotPass    = " [a restart cannot help]"
	neverAnswered = " [a restart cannot help, unless it has answered before]"
	maxLineBytes  = 2000
)

var (
	marked = regexp.MustCompile(`^` + opening + `(.*)( \[a restart [^\]\n]*\])`) // the line's last mark
	kinds  = map[string]error{cannotPass: errs.ErrPermanent, neverAnswered: errs.ErrNeverAnswered}

	module  = strings.TrimSuffix(reflect.TypeFor[Job]().PkgPath(), "internal/beam/worker")
	ownStep = regexp.MustCompile(`^` + regexp.QuoteMeta(module) + `(connector/[a-z]+|internal/[a-z/]+|pipelines)\.`)
)

// Fail wraps the error that a DoFn returns, so that [FailureIn] can find it.
// It returns nil for nil.
func Fail(err error) error {
	mark := mayPass
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errs.ErrNeverAnswered):
		mark = neverAnswered
	case errs.IsPermanent(err):
		mark = cannotPass
	}
	return fmt.Errorf("%s%.*s%s", opening, maxLineBytes, strings.ReplaceAll(err.Error(), "\n", "; "), mark)
}

// FailureIn returns the error that was given to [Fail], with its permanence, or
// that of a failed assertion. It is nil if the text holds neither. The text is a
// runner's trace, an error of Beam's or of Fail's, or a [PanicText].
func FailureIn(text string) error {
	switch _, step, said := SplitTrace(text); {
	case strings.HasPrefix(text, opening):
	case ownStep.MatchString(step):
		text = said
	case strings.HasPrefix(step, AssertionPackage): // A restart would only repeat it.
		return errs.Permanent(errors.New("an assertion failed: " + strings.TrimSpace(stackTrace.Split(said, 2)[0])))
	}
	match := marked.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	return errs.Mark(errors.New(match[1]), kinds[match[2]])
}

// quoting finds where Beam begins to repeat a DoFn's error, a panic's value or a decoder's error.
// It passes over the indented lines in which Beam says what it was doing, and may print the element.
var quoting = regexp.MustCompile(`DoFn\[UID:\d+, PID:.*?, Name: (.*?)\] failed:(?:(?:\n\t.*)+\n|\s*)|panic: |decode failed`)

// SplitTrace divides a trace into the words of Beam and the runner, and the text
// that they quote. The quoted text may hold any payload, even an earlier trace, so
// it is not searched. step is the full name of the DoFn that returned the error, if
// any did.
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
	return shortName(step), strings.ReplaceAll(firstSentence.FindString(said), "\n\t", " "), step != ""
}

// firstSentence is an error's first line. If that ends in a colon, as pgx's can, the indented lines below belong to it.
var firstSentence = regexp.MustCompile(`^(.*:(\n\t.*)+|.*)`)

// PanicText words a recovered value as Beam would. Only the value's type tells a
// later step's error, which emit passes on as a panic, from the same text in a
// payload.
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
	// The DoFn is the last function before Beam's, counted from the panic.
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
