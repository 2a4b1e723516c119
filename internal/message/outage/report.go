package outage

import (
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// reportAfter keeps one failed batch from being reported as an outage.
const reportAfter = time.Second

// A Report shows a function's outages in the log and in a gauge.
type Report struct {
	Name                  string
	down, guessed, closed bool
}

// Update is for after each try. cause is its error, if it has one.
func (r *Report) Update(g *Guard, cause error, now time.Time) {
	if g.guessed && !r.guessed {
		logs.Warn("with no other call to compare them to, elements that keep failing are taken for bad ones; if an outage was the cause, mark its errors with process.Unavailable",
			"function", r.Name, "error", fmt.Sprintf("%.300v", cause))
	}
	if r.guessed = g.guessed; r.closed || r.down == (g.DownFor(now) >= reportAfter) {
		return
	}
	if r.down = !r.down; r.down {
		metrics.ForProcess(r.Name).Outage.Inc()
		logs.Warn("every call fails, so calls are slowed and their messages kept until one succeeds", "function", r.Name, "error", fmt.Sprintf("%.300v", cause))
	} else {
		metrics.ForProcess(r.Name).Outage.Dec()
		logs.Info("calls succeed again", "function", r.Name)
	}
}

// Close takes an outage that goes on out of the gauge.
func (r *Report) Close() {
	if r.down {
		metrics.ForProcess(r.Name).Outage.Dec()
	}
	r.down, r.closed = false, true
}
