package worker

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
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
