package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
)

// value is a flag that refuses what is out of range as it is parsed.
type value[T ~int | ~int64] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	show   func(T) string
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) String() string {
	if *v.target == 0 {
		return "" // Help then shows no default.
	}
	return v.show(*v.target)
}

func (v value[T]) Set(text string) (err error) {
	*v.target, err = v.parse(text)
	return err
}

// duration is above zero.
func duration(target *time.Duration, initial time.Duration) pflag.Value {
	return durationFrom(target, initial, time.Nanosecond)
}

func durationFrom(target *time.Duration, initial, least time.Duration) pflag.Value {
	*target = initial
	return value[time.Duration]{target, "duration", func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(text)
		switch {
		case err != nil:
			return 0, errors.New("want a duration with its unit, such as 500ms, 2s, 1m or 24h")
		case d < least:
			return 0, errors.New("it must be above zero")
		}
		return d, nil
	}, time.Duration.String}
}

func integer(target *int, initial, least, most int) pflag.Value {
	*target = initial
	return value[int]{target, "int", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		switch {
		case err == nil && n >= least && n <= most:
			return n, nil
		case most == math.MaxInt:
			return 0, fmt.Errorf("want a whole number, %d or more", least)
		}
		return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
	}, strconv.Itoa}
}

func size(target *int, initial, most int) pflag.Value {
	*target = initial
	show := func(n int) string {
		if n%(1<<20) == 0 {
			return fmt.Sprintf("%dMiB", n>>20)
		}
		return strconv.Itoa(n)
	}
	return value[int]{target, "size", func(text string) (int, error) {
		n, err := humanize.ParseBytes(text)
		switch {
		case err != nil || n == 0:
			return 0, errors.New("want a size above zero, such as 65536, 500KB or 64MiB")
		case n > uint64(most):
			return 0, fmt.Errorf("the limit is %d bytes", most)
		}
		return int(n), nil
	}, show}
}
