package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// results is every sample of a benchmark.
type results struct {
	host      string
	scenarios []scenario
	samples   map[pairing][]sample
}

type pairing struct {
	scenario  string
	contender contender
}

func (r *results) add(scenario string, c contender, s sample) {
	key := pairing{scenario, c}
	r.samples[key] = append(r.samples[key], s)
}

// split returns the results of the named scenarios, and those of the others.
func (r *results) split(names []string) (named, others *results) {
	named, others = &results{host: r.host, samples: map[pairing][]sample{}}, &results{host: r.host, samples: map[pairing][]sample{}}
	for _, s := range r.scenarios {
		side := others
		if slices.Contains(names, s.Name) {
			side = named
		}
		side.scenarios = append(side.scenarios, s)
		for _, c := range s.contenders {
			side.samples[pairing{s.Name, c}] = r.samples[pairing{s.Name, c}]
		}
	}
	return named, others
}

// A measure picks one number of a sample.
type measure func(sample) float64

func cpu(s sample) float64        { return s.microsEach }
func throughput(s sample) float64 { return s.perSecond }
func memory(s sample) float64     { return s.peakMiB }
func code(s sample) float64       { return s.codeMiB }
func corePart(s sample) float64   { return s.corePart }
func p50(s sample) float64        { return s.p50 }
func p99(s sample) float64        { return s.p99 }

func memoryLessCode(s sample) float64 { return s.peakMiB - s.codeMiB }

// figure is a median, and the range of the runs behind it.
type figure struct {
	median, low, high float64
	runs              int
}

func (r *results) figure(scenario string, c contender, of measure) figure {
	var values []float64
	for _, s := range r.samples[pairing{scenario, c}] {
		values = append(values, of(s))
	}
	n := len(values)
	if n == 0 {
		return figure{}
	}
	slices.Sort(values)
	return figure{(values[(n-1)/2] + values[n/2]) / 2, values[0], values[n-1], n}
}

func (f figure) String() string {
	if f.runs == 1 {
		return number(f.median)
	}
	return fmt.Sprintf("%s (%s–%s)", number(f.median), number(f.low), number(f.high))
}

// number rounds v to three digits, and to two decimals at most.
func number(v float64) string {
	switch {
	case v < 9.995:
		return strconv.FormatFloat(v, 'f', 2, 64)
	case v < 99.95:
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	unit := math.Pow10(max(0, int(math.Log10(v))-2))
	return grouped(int(math.Round(v/unit) * unit))
}

func grouped(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", grouped(n/1000), n%1000)
}
