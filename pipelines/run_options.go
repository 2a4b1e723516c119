package pipelines

import (
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// An Option changes how a pipeline is run.
type Option func(*settings)

type settings struct {
	shutdownTimeout time.Duration
	restarts        int
	acceptEarlyAcks bool
	metricsAddr     string
	flink           *Flink // nil for Prism
}

// ShutdownTimeout is the budget for a whole stop, all closes together. The
// default is 20 s.
func ShutdownTimeout(d time.Duration) Option {
	return func(s *settings) { s.shutdownTimeout = d }
}

// Restarts is how many times in a row a failed job is started again. Progress
// resets the count, and -1 is no limit. The default is 10. A failure that cannot
// pass, such as a wrong name, is never retried.
//
// A bounded pipeline is run again from its start, so it writes duplicates.
func Restarts(n int) Option {
	return func(s *settings) { s.restarts = n }
}

// AcceptEarlyAcks runs a pipeline even if it could ack a message before a write
// that depends on it. A failure or a crash may then lose messages.
func AcceptEarlyAcks() Option {
	return func(s *settings) { s.acceptEarlyAcks = true }
}

func newSettings(options []Option) (settings, error) {
	s := settings{shutdownTimeout: worker.DefaultBudget, restarts: 10}
	for _, apply := range options {
		apply(&s)
	}
	switch {
	case s.shutdownTimeout <= 0:
		return s, fmt.Errorf("pipelines.ShutdownTimeout: %v must be above zero", s.shutdownTimeout)
	case s.restarts < -1:
		return s, fmt.Errorf("pipelines.Restarts: %d must be zero or more, or -1 for no limit", s.restarts)
	}
	return s, nil
}
