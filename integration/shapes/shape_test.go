package shapes

import (
	"math/rand/v2"
	"time"
)

const (
	// step is how far a shift or a timer moves an event.
	step = time.Second
	// lateness, where a shape allows any, is far more than a late event needs.
	lateness       = 2 * time.Minute
	watermarkDelay = 2 * time.Second
)

// shape describes a pipeline. It is a function of its seed alone, so that the
// test and the process that runs the pipeline agree on it.
type shape struct {
	Sources int
	// Steps come before any window: reshuffle, flatten, shift, timer, held timer or clock timer.
	Steps []string
	// First and Second are the windows of up to two groupings. A zero size is none.
	First, Second windows
	// Grouping is group, combine or join.
	Grouping string
	// Trigger is default, early by count, early by clock, late by count or accumulating.
	Trigger  string
	Lateness time.Duration
	// Write is sink, or ParDo0 for one that has no output.
	Write     string
	SlowWrite time.Duration
}

type windows struct{ Period, Size time.Duration }

func (w windows) slide() bool { return w.Period != w.Size }

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newShape(seed int) shape {
	r := rand.New(rand.NewPCG(uint64(seed), 1))
	s := shape{Sources: pick(r, 1, 1, 2), Write: pick(r, "sink", "ParDo0"), SlowWrite: pick(r, 0, 0, 300*time.Millisecond)}
	for range r.IntN(3) {
		s.Steps = append(s.Steps, pick(r, "reshuffle", "reshuffle", "flatten", "flatten", "shift", "timer", "held timer", "clock timer"))
	}
	const second = time.Second
	s.First = pick(r, windows{}, windows{second, second}, windows{2 * second, 2 * second}, windows{4 * second, 4 * second}, windows{4 * second, 4 * second}, windows{second, 3 * second})
	if s.First.Size == 0 {
		s.SlowWrite /= 30 // Each event is a row.
		return s
	}
	s.Grouping = pick(r, "group", "combine", "join")
	s.Trigger = pick(r, "default", "default", "default", "early by count", "early by clock", "late by count", "accumulating")
	switch {
	case s.Trigger == "accumulating":
		s.Lateness = 3 * time.Second // Acks wait for all of it.
	case s.Trigger == "late by count" || r.IntN(2) == 0:
		s.Lateness = lateness
	}
	if s.Trigger == "default" && s.Lateness == 0 {
		s.Second = pick(r, windows{}, windows{4 * second, 4 * second}, windows{2 * second, 4 * second})
	}
	if s.First.slide() || s.Trigger != "default" {
		s.SlowWrite /= 5 // There are many rows.
	}
	return s
}

// shift returns how far the steps move an event.
func (s shape) shift() (total time.Duration) {
	for _, name := range s.Steps {
		if name == "shift" || name == "timer" {
			total += step
		}
	}
	return total
}

// ends returns the end of each window that holds t, in Unix milliseconds.
func (w windows) ends(t int64) (ends []int64) {
	period, size := w.Period.Milliseconds(), w.Size.Milliseconds()
	for start := t - t%period; start > t-size; start -= period {
		ends = append(ends, start+size)
	}
	return ends
}

// model returns, for an event at t, how often each window's rows must hold it.
// A pipeline without windows has one, which ends at 0.
func (s shape) model(t int64) map[int64]int {
	if s.First.Size == 0 {
		return map[int64]int{0: 1}
	}
	times := map[int64]int{}
	for _, first := range s.First.ends(t + s.shift().Milliseconds()) {
		if s.Second.Size == 0 {
			times[first]++
			continue
		}
		for _, second := range s.Second.ends(first - 1) {
			times[second]++
		}
	}
	return times
}
