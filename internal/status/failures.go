package status

import (
	"fmt"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

const (
	// justFailed is how long a failure counts as blocking, unless something is acked
	// sooner. It is longer than the pause before a restart.
	justFailed = time.Minute
	// failuresShownFor is how long the last failure is still worth telling.
	failuresShownFor = 15 * time.Minute
)

// Failures shows the failures of a job that is restarted after each.
type Failures struct {
	// Close takes the failures out of the reports.
	Close func()

	mu          sync.Mutex
	count       int
	first, last time.Time
	cause       string
	acked       int64 // All that the process had acked at the last failure.
}

// WatchFailures returns Failures, which must be closed.
func WatchFailures() *Failures {
	f := new(Failures)
	f.Close = Watch(f.addTo)
	return f
}

// Note records a failure. It does nothing if f is nil.
func (f *Failures) Note(cause error) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if now.Sub(f.last) >= failuresShownFor {
		f.count, f.first = 0, now
	}
	f.count, f.last, f.acked = f.count+1, now, metrics.Totals().Acked
	f.cause = Quote(cause)
}

func (f *Failures) addTo(r *Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	kind, ago := Failure, r.Time.Sub(f.last)
	switch {
	case ago >= failuresShownFor:
		return
	case ago >= justFailed || metrics.Totals().Acked > f.acked:
		kind = Restarted
	}
	what := fmt.Sprintf("The job failed %s ago", Span(ago))
	if f.count > 1 {
		what = fmt.Sprintf("The job has failed %d times, last %s ago", f.count, Span(ago))
	}
	r.Add(Problem{Kind: kind, Since: f.first, What: what + ". The cause: " + f.cause})
}
