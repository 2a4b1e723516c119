// Package lifecycle runs a job again after a failure that may pass.
package lifecycle

import (
	"context"
	"fmt"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
)

// Outcome is how one attempt ended.
type Outcome struct {
	Err error
	// Failed tells a job that failed from one that ended but left Err in closing.
	Failed bool
	// Progressed resets the count of restarts and the backoff.
	Progressed bool
	// Stays keeps the restarts going past the limit. If the process gave up, a
	// supervisor would start it again and again, until a dead-letter policy took healthy
	// messages.
	Stays bool
}

// Loop makes attempts until one does not fail, fails for good, or uses up limit
// restarts in a row (-1 for no limit), or until ctx ends. It returns the last error.
func Loop(ctx context.Context, limit int, attempt func() Outcome) error {
	defer health.BeginRun()()
	failures := status.WatchFailures()
	defer failures.Close()
	initial := gax.Backoff{Initial: 200 * time.Millisecond, Max: 30 * time.Second}
	for restarts, backoff := 0, initial; ; restarts++ {
		o := attempt()
		if o.Progressed {
			restarts, backoff = 0, initial
		}
		switch {
		case !o.Failed, errs.IsPermanent(o.Err), ctx.Err() != nil:
			return o.Err
		case limit >= 0 && restarts >= limit && (!o.Stays || limit == 0):
			return GaveUp(restarts, o.Err)
		}
		wait := backoff.Pause()
		if restarts == limit {
			logs.Error("the job has used up its restarts, but goes on with them and keeps its messages leased: each new process would use up one more of their attempts under the dead-letter policy")
		}
		failures.Note(o.Err)
		logs.Warn("the job failed, and will be restarted", "in", wait.Round(time.Millisecond), "error", o.Err.Error())
		if gax.Sleep(ctx, wait) != nil {
			return o.Err // Stopped while it was down, which is no clean stop.
		}
		metrics.Restarts.Inc()
	}
}

// GaveUp adds to err how many restarts were tried.
func GaveUp(restarts int, err error) error {
	if restarts == 0 {
		return err
	}
	return fmt.Errorf("gave up after %d restarts in a row: %w", restarts, err)
}
