package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/beampubsub/beampubsub/internal/client/limits"
	"github.com/beampubsub/beampubsub/internal/message/filter"
)

// largestNumber bounds a count or a size, far enough from the integer limit that
// no sum of them overflows.
const largestNumber = min(1<<40, math.MaxInt/4)

// value is a flag that refuses what is wrong as it is parsed.
type value[T comparable] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	show   func(T) string // It is nil for a flag that never has a default.
}

func (v value[T]) Type() string { return v.kind }

func (v value[T]) String() string {
	var zero T
	if v.show == nil || *v.target == zero {
		return "" // Help then shows no default.
	}
	return v.show(*v.target)
}

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(text)
	if err == nil {
		*v.target = parsed
	}
	return err
}

// choice is one of some words, and at first the first of them. want lists them for an error.
func choice[T ~string](target *T, want string, words ...string) pflag.Value {
	*target = T(words[0])
	return value[T]{target, strings.Join(words, "|"), func(text string) (T, error) {
		if !slices.Contains(words, text) {
			return "", errors.New("want " + want)
		}
		return T(text), nil
	}, func(word T) string { return string(word) }}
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
		case d > limits.LongestDuration:
			return 0, fmt.Errorf("the limit is %.0fh", limits.LongestDuration.Hours())
		}
		return d, nil
	}, time.Duration.String}
}

func integer(target *int, initial, least, most int) pflag.Value {
	*target = initial
	return value[int]{target, "int", func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		switch {
		case n > largestNumber:
			return 0, fmt.Errorf("the limit is %d", min(most, largestNumber))
		case err == nil && n >= least && n <= most:
			return n, nil
		case most == math.MaxInt:
			return 0, fmt.Errorf("want a whole number, %d or more", least)
		}
		return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
	}, strconv.Itoa}
}

// perSecond is a rate above zero, which may be a fraction.
func perSecond(target *float64) pflag.Value {
	const least, most = 0.001, 1e9
	return value[float64]{target, "number", func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err == nil && n >= least && n <= most {
			return n, nil
		}
		return 0, fmt.Errorf("want a number of messages a second, from %v to %.0f", least, most)
	}, func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }}
}

func size(target *int, initial, most int) pflag.Value {
	*target, most = initial, min(most, largestNumber)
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

// textEncoding is a character encoding, by the names that the web uses.
func textEncoding(target *encoding.Encoding) pflag.Value {
	return value[encoding.Encoding]{target, "name", func(name string) (encoding.Encoding, error) {
		found, err := htmlindex.Get(name)
		switch {
		case err != nil || found == encoding.Replacement:
			return nil, errors.New("want the name of an encoding, such as utf-16le, utf-16be or windows-1252")
		case found == unicode.UTF8:
			return encoding.Nop, nil // Its decoder would replace bytes that are not text.
		}
		return found, nil
	}, nil}
}

// filterValue is a flag in the language of a subscription's filter.
type filterValue struct {
	filter.Filter
	text string
}

func (*filterValue) Type() string { return "expression" }

func (f *filterValue) String() string { return f.text }

func (f *filterValue) Set(text string) (err error) {
	if f.Filter, err = filter.Parse(text); err == nil && f.IsZero() {
		// As from a shell variable that is not set, which must not let everything through.
		err = errors.New("it is empty")
	}
	if err != nil {
		return fmt.Errorf(`%w; an example is 'attributes.lang = "en" AND NOT attributes:test'`, err)
	}
	f.text = text
	return nil
}
