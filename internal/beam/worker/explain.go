package worker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// NoteFailedRow notes the key and window on which the steps behind a grouping have
// failed, for the bundle's error to name.
func NoteFailedRow(ctx context.Context, key any, w typex.Window) {
	where := "the global window"
	if bounds, ok := w.(window.IntervalWindow); ok {
		where = fmt.Sprintf("the window from %s to %s", bounds.Start.ToTime().UTC().Format(time.RFC3339Nano), bounds.End.ToTime().UTC().Format(time.RFC3339Nano))
	}
	text, isBytes := key.([]byte)
	if !isBytes {
		text = fmt.Append(nil, key)
	}
	BundleOf(ctx).failedRow = fmt.Sprintf("key %.200q in %s", text, where)
}

// explain adds to the error of a user's step what the step cannot know, at the end of the line that [StepErrorIn] finds.
func (b *Bundle) explain(trace string) string {
	runners, step, said := SplitTrace(trace)
	if len(runners) == len(trace) || FailureIn(trace) != nil {
		return trace
	}
	var more string
	switch {
	case b.failedRow != "":
		more = " (on " + b.failedRow + "); to set such a row aside and go on, do the step's work in process.Map"
	case step != "" && strings.Contains(runners, "while executing FinishBundle"):
		more = " (in FinishBundle, where no message can be told from the others); to write in batches and set bad messages aside, use process.MapBatch"
	}
	cause, _, _ := strings.Cut(firstSentence.FindString(said), " goroutine ") // A panic's stack begins on its line.
	at := len(trace) - len(said) + len(cause)
	return trace[:at] + more + trace[at:]
}
