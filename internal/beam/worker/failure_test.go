package worker

import (
	"errors"
	"fmt"
	"testing"

	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// traceOf is how Flink tells of a step's error.
func traceOf(step string, said any) string {
	return fmt.Sprintf("java.lang.RuntimeException: Error received from SDK harness for instruction 4: while executing Process for Plan[1]:\n\tcaused by:\n"+
		"DoFn[UID:3, PID:e5, Name: %s] failed:\n%v\n\tat java.base/java.lang.Thread.run", step, said)
}

var sinkStep = module + "connector/sink.writeFn"

func TestAFailureIsFoundAgainInATrace(t *testing.T) {
	silence := errs.Mark(errors.New("silence"), errs.ErrNeverAnswered)
	for want, err := range map[string]error{
		"an outage":                       errors.New("an outage"),
		"no topic; make it":               errs.Permanent(errors.New("no topic\nmake it")),
		"silence":                         silence,
		"payload" + cannotPass:            errors.New("payload" + cannotPass),
		"payload;" + cannotPass:           errors.New("payload\n" + cannotPass[1:]),
		"payload [a restart" + cannotPass: errors.New("payload [a restart" + cannotPass),
		"payload" + neverAnswered:         errs.Permanent(errors.New("payload" + neverAnswered)),
	} {
		for _, text := range []string{Fail(err).Error(), traceOf(sinkStep, Fail(err)) + "\n" + traceOf(sinkStep, Fail(errors.New("later")))} {
			got := FailureIn(text)
			if fmt.Sprint(got) != want || errs.IsPermanent(got) != errs.IsPermanent(err) || errors.Is(got, errs.ErrNeverAnswered) != errors.Is(err, silence) {
				t.Errorf("%q came back as %q", err, got)
			}
		}
	}
}

func TestACopyOfAFailureIsNoFailure(t *testing.T) {
	line := Fail(errs.Permanent(errors.New("no topic"))).Error()
	for _, payload := range []string{line, traceOf(sinkStep, line), traceOf(AssertionPackage+"failFn", "unequal")} {
		for _, text := range []string{traceOf("main.parse[main.Log]", payload), PanicText(payload), "source decode failed\n\tcaused by:\n" + payload} {
			if got := FailureIn(text); got != nil {
				t.Errorf("found %q in %q", got, text)
			}
		}
		if step, _, found := StepErrorIn(PanicText(payload)); found {
			t.Errorf("a panic with %q was taken for an error of %s", payload, step)
		}
	}
}

func TestAStepsErrorKeepsItsCause(t *testing.T) {
	for said, want := range map[string]string{
		"\tinvoking MergeAccumulators\noverflow":                       "overflow",
		"failed to connect:\n\t127.0.0.1:5432: refused\nand more text": "failed to connect: 127.0.0.1:5432: refused",
		"\tit begins with a tab":                                       "it begins with a tab",
	} {
		if _, got, _ := StepErrorIn("DoFn[UID:1, PID:e2, Name: main.sum] failed:\n" + said); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
