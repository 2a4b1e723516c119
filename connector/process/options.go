package process

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/calls"
)

// An Option changes how [Map] or [MapWith] calls its function.
type Option struct {
	name  string
	apply func(*calls.Config) error
}

const (
	maxConcurrency = 100_000
	maxRetries     = 1000
	// longestDuration is the source's longest lease by default.
	longestDuration = time.Hour
)

// Concurrency is how many calls a worker runs at once. The default is 100. The
// source's FlowControl bounds it too.
func Concurrency(n int) Option {
	return Option{"Concurrency", func(c *calls.Config) error { return set(&c.Concurrency, n, 1, maxConcurrency) }}
}

// Timeout ends each call's context. The default is 1 min. A call that has not
// returned after as long again counts as failed.
func Timeout(d time.Duration) Option {
	return Option{"Timeout", func(c *calls.Config) error { return set(&c.Timeout, d, time.Millisecond, longestDuration) }}
}

// Retries is how often a message is tried again before it may fail, and the
// wait before the first retry, which doubles up to 30 s. The defaults are 2 and
// 100 ms. It is tried more often while no success of another message has ruled
// out an outage; only a [Permanent] error is never retried.
func Retries(n int, backoff time.Duration) Option {
	return Option{"Retries", func(c *calls.Config) error {
		if err := set(&c.Retries, n, 0, maxRetries); err != nil {
			return err
		}
		return set(&c.Backoff, backoff, time.Millisecond, longestDuration)
	}}
}

// Rate limits how many calls a worker starts in a second, retries included. By
// default there is no limit.
func Rate(perSecond float64) Option {
	return Option{"Rate", func(c *calls.Config) error {
		if !(perSecond*longestDuration.Seconds() >= 1) { // Written so, it refuses NaN too.
			return fmt.Errorf("%v a second is less than one call an hour", perSecond)
		}
		c.Spacing = time.Duration(float64(time.Second) / perSecond)
		return nil
	}}
}

func set[N int | time.Duration](field *N, value, least, most N) error {
	if *field = value; value < least || value > most {
		return fmt.Errorf("%v must be from %v to %v", value, least, most)
	}
	return nil
}

func newConfig(name string, options []Option) (calls.Config, error) {
	config := calls.Config{Name: name, Concurrency: 100, Timeout: time.Minute, Retries: 2, Backoff: 100 * time.Millisecond}
	for _, o := range options {
		if o.apply == nil {
			return config, errors.New("an Option is the zero value: make it with a function of this package")
		}
		if err := o.apply(&config); err != nil {
			return config, fmt.Errorf("%s: %w", o.name, err)
		}
	}
	return config, nil
}
