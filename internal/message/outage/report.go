package outage

import (
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
)

const (
	// reportAfter keeps one failed batch from being reported as an outage.
	reportAfter = time.Second
	// rewordAfter spaces the updates of the status, since a function can fail thousands of times a second.
	rewordAfter = 250 * time.Millisecond
)

// A Report shows a function's failures: its outages in the log and in a gauge, and its retries too in the status.
type Report struct {
	Name string
	Step status.StepID
	// Lapse, if set, ends a problem that no Update has renewed for so long. It is for an owner that may end without Close.
	Lapse time.Duration

	down, guessed, closed bool

	flag      status.Flag
	shown     status.Kind // Empty while the flag is lowered.
	shownAt   time.Time
	lastError error
}

// Update is for after each try, or round of tries. cause is its error, if it has one, and retrying counts the elements that have failed and are not finished.
func (r *Report) Update(g *Guard, cause error, retrying int, now time.Time) {
	if cause != nil {
		r.lastError = cause
	}
	if g.guessed && !r.guessed {
		logs.Warn("with no other call to compare them to, elements that keep failing are taken for bad ones; if an outage was the cause, mark its errors with process.Unavailable",
			"function", r.Name, "error", fmt.Sprintf("%.300v", r.lastError))
	}
	if r.guessed = g.guessed; r.closed {
		return
	}
	defer r.show(retrying, now)
	if r.down == (g.DownFor(now) >= reportAfter) {
		return
	}
	if r.down = !r.down; r.down {
		metrics.ForProcess(r.Name).Outage.Inc()
		logs.Warn("every call fails, so calls are slowed and their messages kept until one succeeds", "function", r.Name, "error", fmt.Sprintf("%.300v", r.lastError))
	} else {
		metrics.ForProcess(r.Name).Outage.Dec()
		logs.Info("calls succeed again", "function", r.Name)
	}
}

func (r *Report) show(retrying int, now time.Time) {
	p := status.Problem{StepID: r.Step}
	switch {
	case retrying == 0 || r.lastError == nil:
	case r.down:
		p.Kind, p.What = status.Outage, "Every call of %s fails, so something that it needs is down. Its messages are kept, and %d wait for a retry. The last error: %s"
	default:
		p.Kind, p.What = status.Retrying, "Calls of %s have failed, and are being retried for %d of its elements. The last error: %s"
	}
	switch {
	case p.Kind == r.shown && (p.Kind == "" || now.Sub(r.shownAt) < rewordAfter):
		return
	case p.Kind == "":
		r.flag.Lower()
	default:
		p.What = fmt.Sprintf(p.What, r.Name, retrying, status.Quote(r.lastError))
		r.flag.RaiseFor(r.Lapse, p)
	}
	r.shown, r.shownAt = p.Kind, now
}

// Close takes an outage that goes on out of the gauge and the status.
func (r *Report) Close() {
	if r.down {
		metrics.ForProcess(r.Name).Outage.Dec()
	}
	r.flag.Lower()
	r.down, r.closed = false, true
}
