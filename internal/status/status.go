// Package status gathers what the jobs of this process are doing, and what is wrong with them.
//
// A part of a job that has something to say either raises a [Flag], or is asked
// through [Watch]. Neither waits for a bundle, so a stuck job still has a status.
package status

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// Report is the status of the process. docs/status.md describes its JSON.
type Report struct {
	Time     time.Time `json:"time"`
	Problems []Problem `json:"problems"`
	Reads    []Read    `json:"reads"`
	Steps    []Step    `json:"steps"`

	calls map[StepID]float64
}

// Step is one of the user's steps.
type Step struct {
	// Job tells the pipelines of one process apart. Name is unique within one.
	Job    int      `json:"job"`
	Name   string   `json:"name"`
	Inputs []string `json:"inputs,omitempty"`
	// Resources are the subscriptions and topics that the step reads or writes.
	Resources []string `json:"resources,omitempty"`
	// In and Out are nil for a step that takes or gives no elements.
	In  *int64 `json:"in,omitempty"`
	Out *int64 `json:"out,omitempty"`
	// CallSeconds is the age of the step's oldest call that is running, or zero.
	CallSeconds float64 `json:"call_seconds"`
}

// A StepID names a [Step] from outside the report.
type StepID struct {
	Job  int    `json:"job,omitempty"`
	Step string `json:"step,omitempty"`
}

// ID returns the step's ID.
func (s Step) ID() StepID { return StepID{s.Job, s.Name} }

// AddCall notes a call of a step that has been running since a time.
func (r *Report) AddCall(step StepID, since time.Time) {
	r.calls[step] = max(r.calls[step], Seconds(r.Time.Sub(since)))
}

var watched sync.Map // Each key is a *func(*Report).

// Watch has add called for each report, until stop is called. add runs on the
// asker's goroutine, and must take no lock that is held while a step runs.
func Watch(add func(*Report)) (stop func()) {
	watched.Store(&add, nil)
	return func() { watched.Delete(&add) }
}

// Now returns the status as it stands, with what more adds to it.
func Now(more ...func(*Report)) *Report {
	r := &Report{Time: time.Now().UTC(), Problems: []Problem{}, Reads: []Read{}, Steps: []Step{}, calls: map[StepID]float64{}}
	for add := range watched.Range {
		(*add.(*func(*Report)))(r)
	}
	for _, add := range more {
		add(r)
	}
	slices.SortStableFunc(r.Steps, func(a, b Step) int { return cmp.Compare(a.Job, b.Job) })
	slices.SortFunc(r.Reads, func(a, b Read) int { return cmp.Compare(a.Subscription, b.Subscription) })
	for i, step := range r.Steps {
		r.Steps[i].CallSeconds = r.calls[step.ID()]
	}
	r.rankProblems()
	return r
}

// Seconds rounds a duration to tenths of a second.
func Seconds(d time.Duration) float64 { return max(d, 0).Round(100 * time.Millisecond).Seconds() }

// Span rounds a duration for a sentence, as in 45s, 3m20s or 2h5m.
func Span(d time.Duration) string {
	if d < time.Hour {
		return max(d, 0).Round(time.Second).String()
	}
	text := d.Round(time.Minute).String()
	return text[:len(text)-len("0s")]
}
