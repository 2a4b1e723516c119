package process

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/calls"
	"github.com/beampubsub/beampubsub/internal/message/outage"
)

// An Option changes how [Map] or [MapBatch] calls its function.
type Option struct {
	name  string
	apply func(*calls.Config) error
}

const (
	maxConcurrency = 100_000
	maxRetries     = 1000
	maxBatchSize   = 100_000
	// longestDuration is the source's longest lease by default.
	longestDuration = time.Hour
)

// Concurrency is how many calls a worker runs at once. The default is 100. The
// source's FlowControl bounds it too.
func Concurrency(n int) Option {
	return Option{"Concurrency", func(c *calls.Config) error { return set(&c.Concurrency, n, 1, maxConcurrency) }}
}

// Timeout ends each call's context. The default is 1 min. A call that has not
// returned after as long again counts as failed, and is abandoned.
func Timeout(d time.Duration) Option {
	return Option{"Timeout", func(c *calls.Config) error { return set(&c.Timeout, d, time.Millisecond, longestDuration) }}
}

// Retries lets a message fail after so many retries, in place of a minute of them.
// backoff is the wait before the first, which doubles up to 30 s. A message is tried
// more often while no success of another has ruled out an outage; only a
// [Permanent] error is never retried.
func Retries(n int, backoff time.Duration) Option {
	return Option{"Retries", func(c *calls.Config) error {
		c.For = 0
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

// BatchSize is the most elements that [MapBatch] gives one call. The default is 500.
func BatchSize(n int) Option {
	return Option{"BatchSize", func(c *calls.Config) error { return set(&c.BatchSize, n, 1, maxBatchSize) }}
}

func set[N int | time.Duration](field *N, value, least, most N) error {
	if *field = value; value < least || value > most {
		return fmt.Errorf("%v must be from %v to %v", value, least, most)
	}
	return nil
}

func newConfig(name string, batches bool, options []Option) (calls.Config, error) {
	config := calls.Config{
		Name: name, Concurrency: 100, BatchSize: 1, Timeout: time.Minute,
		Patience: outage.Patience{Retries: 1, For: time.Minute, Backoff: 100 * time.Millisecond},
	}
	if batches {
		config.BatchSize = 500
	}
	for _, o := range options {
		if o.apply == nil {
			return config, errors.New("an Option is the zero value: make it with a function of this package")
		}
		if o.name == "BatchSize" && !batches {
			return config, errors.New("BatchSize is for process.MapBatch")
		}
		if err := o.apply(&config); err != nil {
			return config, fmt.Errorf("%s: %w", o.name, err)
		}
	}
	return config, nil
}
