package launch

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/statedir"
	"github.com/beampubsub/beampubsub/internal/tracing"
	"github.com/beampubsub/beampubsub/monitoring"
)

// DefaultRestarts is how many restarts in a row a job gets.
const DefaultRestarts = 10

// settings are Options that have been checked, and completed from the environment and the defaults.
type settings struct {
	Options
	shutdownTimeout, wait time.Duration
	restarts              int
	metricsAddr           string
}

func newSettings(o Options) (settings, error) {
	s := settings{Options: o, shutdownTimeout: worker.DefaultBudget, restarts: DefaultRestarts}
	switch {
	case o.KeepFor < 0 || o.KeepFor > 0 && o.KeepFor < time.Millisecond:
		return s, fmt.Errorf("pipelines.KeepElementsFor: %v must be a millisecond or more", o.KeepFor)
	case o.AtStop < 0 || o.AtStop > KeepWindows:
		return s, fmt.Errorf("pipelines.AtStop: %d is not HandBackWindows, FireWindows or KeepWindows", o.AtStop)
	}
	err := cmp.Or(
		shutdownTimeout.read(&s.shutdownTimeout, o.ShutdownTimeout), waitAtStart.read(&s.wait, o.Wait),
		restarts.read(&s.restarts, o.Restarts), metricsAddr.read(&s.metricsAddr, o.MetricsAddr))
	return s, err
}

// prepareProcess serves metrics, and gives the DoFns of this process what they
// expect to find. It returns the context for their workers.
func (s settings) prepareProcess(ctx context.Context) (context.Context, error) {
	beam.PipelineOptions.LoadOptionsFromFlags(nil) // As Beam's own runners do.
	if s.metricsAddr != "" {
		if _, err := monitoring.ServeNear(s.metricsAddr); err != nil {
			return nil, fmt.Errorf("%s: %w", metricsAddr.origin(s.MetricsAddr), err)
		}
	}
	return statedir.WithRoot(tracing.With(ctx, s.Tracer), s.StateDir), nil
}

// A setting is one that code can give by an option, and an operator by a variable.
type setting[T comparable] struct {
	option, variable string
	parse            func(string) (T, error)
	form             string // What parse wants.
	check            func(T) error
}

const aDuration = "a duration with its unit, such as 500ms, 2s or 1m"

var (
	shutdownTimeout = setting[time.Duration]{"pipelines.ShutdownTimeout", "BEAMPUBSUB_SHUTDOWN_TIMEOUT", time.ParseDuration, aDuration, func(d time.Duration) error {
		if d > limits.LongestDuration {
			return fmt.Errorf("%v is too long: the limit is %v", d, limits.LongestDuration)
		}
		return require(d > 0, d, "above zero")
	}}
	waitAtStart = setting[time.Duration]{"pipelines.Wait", "BEAMPUBSUB_WAIT", time.ParseDuration, aDuration, func(d time.Duration) error {
		return require(d >= 0, d, "zero or more")
	}}
	restarts = setting[int]{"pipelines.Restarts", "BEAMPUBSUB_RESTARTS", strconv.Atoi, "a whole number", func(n int) error {
		return require(n >= -1, n, "zero or more, or -1 for no limit")
	}}
	// The address is checked by listening on it.
	metricsAddr = setting[string]{"pipelines.ServeMetrics", "BEAMPUBSUB_METRICS_ADDR", func(text string) (string, error) { return text, nil }, "", func(string) error { return nil }}
)

// read sets value from the option, or else from the variable, or leaves it at its default.
func (s setting[T]) read(value, option *T) (err error) {
	if text := os.Getenv(s.variable); option != nil {
		*value = *option
	} else if text != "" {
		if *value, err = s.parse(text); err != nil {
			return fmt.Errorf("%s is %.100q: want %s", s.variable, text, s.form)
		}
	}
	if err := s.check(*value); err != nil {
		return fmt.Errorf("%s: %w", s.origin(option), err)
	}
	return nil
}

// origin names where the value came from.
func (s setting[T]) origin(option *T) string {
	if option != nil {
		return s.option
	}
	return s.variable
}

func require[T int | time.Duration](holds bool, value T, what string) error {
	if holds {
		return nil
	}
	return fmt.Errorf("%v must be %s", value, what)
}
