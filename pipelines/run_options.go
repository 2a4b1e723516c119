package pipelines

import (
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/tracing"
)

// An Option changes how a pipeline is run.
type Option func(*settings)

type settings struct {
	shutdownTimeout time.Duration
	wait            time.Duration
	restarts        int
	acceptEarlyAcks bool
	keepFor         time.Duration
	atStop          OpenWindows
	tracer          *tracing.Tracer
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

// KeepElementsFor admits, on Prism, steps that have state or timers, and steps
// that move timestamps forward. d is how long after its event time one of them
// may keep an element, or how far it may move one.
//
// A message is acked only once the watermark is d past it, and no timer holds
// the step's output behind that. After a crash or a stop, state is rebuilt from
// the messages that were not yet acked, and not from older ones. Flink keeps
// state in its checkpoints, and does not need this.
func KeepElementsFor(d time.Duration) Option {
	return func(s *settings) { s.keepFor = d }
}

// OpenWindows says what a stop does with windows that have not closed, and with timers that are not due.
type OpenWindows int

const (
	// HandBackWindows leaves them unfired and nacks their messages, so that the
	// next run writes each window whole. It works only on Prism.
	HandBackWindows OpenWindows = iota + 1
	// FireWindows writes them as they are, and acks their messages. The next run
	// may write a second row for the same window.
	FireWindows
	// KeepWindows keeps them, and all other state, in a savepoint, from which the
	// next run goes on, even with a newer build. It needs a [Flink.JobName].
	KeepWindows
)

// AtStop chooses what a stop does with open windows. On Prism they are handed
// back by default, unless they hold messages of a topic or of
// source.ReadWithReceipts, as those of [Count] do. A read that ends by itself
// always fires them. On Flink they are fired by default, and always kept if the pipeline
// has source.RemoveRedeliveries.
func AtStop(action OpenWindows) Option {
	return func(s *settings) { s.atStop = action }
}

// AcceptEarlyAcks runs a pipeline as it is, and refuses nothing. On Prism,
// source.Read then acks a message when its own bundle ends, so a failure or a
// crash loses what is behind a shuffle.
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
	case s.shutdownTimeout > limits.LongestDuration:
		return s, fmt.Errorf("pipelines.ShutdownTimeout: %v is too long: the limit is %v", s.shutdownTimeout, limits.LongestDuration)
	case s.keepFor < 0 || s.keepFor > 0 && s.keepFor < time.Millisecond:
		return s, fmt.Errorf("pipelines.KeepElementsFor: %v must be a millisecond or more", s.keepFor)
	case s.atStop < 0 || s.atStop > KeepWindows:
		return s, fmt.Errorf("pipelines.AtStop: %d is not HandBackWindows, FireWindows or KeepWindows", s.atStop)
	case s.atStop == KeepWindows && (s.flink == nil || s.flink.JobName == ""):
		return s, fmt.Errorf("%s needs a job on Flink with %s, by which the next start finds its state",
			errs.Setting("pipelines.AtStop(pipelines.KeepWindows)", "--at-stop keep"), jobNameSetting())
	case s.restarts < -1:
		return s, fmt.Errorf("pipelines.Restarts: %d must be zero or more, or -1 for no limit", s.restarts)
	}
	return s, nil
}
