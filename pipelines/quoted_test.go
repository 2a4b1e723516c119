package pipelines_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/pipelines"
)

func TestAMessageThatCopiesAFailureIsAccused(t *testing.T) {
	const line = "beampubsub failed: no such topic [a restart cannot help]"
	for _, payload := range []string{line, "DoFn[UID:1, PID:e1, Name: github.com/beampubsub/beampubsub/connector/sink.writeFn] failed:\n" + line} {
		for how, quote := range map[string]step{"error": errors.New, "panic": func(text string) error { panic(text) }} {
			r := newSteppedRelay(t, payload)
			r.start(t, quote, pipelines.Restarts(0))
			if err := <-r.done; errors.Is(err, pipelines.ErrPermanent) || !strings.Contains(fmt.Sprint(err), "callStep failed") || !strings.Contains(fmt.Sprint(err), "on message") {
				t.Errorf("%s: got %v, want the step and the message named", how, err)
			}
		}
	}
}
