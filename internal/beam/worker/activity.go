package worker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// On Prism a job's only worker is in this process, so it can see whether the
// steps after a shuffle are at work. Prism itself does not say.
const (
	// slowBundle is how long a bundle runs before it counts as back-pressure.
	slowBundle = 100 * time.Millisecond
	// A stop stops waiting for acks once no bundle has run for settledAfter.
	settledAfter = 1500 * time.Millisecond
	settlePoll   = 20 * time.Millisecond
)

// ReadState says how far a reader has got with a stop.
type ReadState int

// The states of a reader, in the order in which a stop passes through them.
const (
	Pulling      ReadState = iota // It takes more messages.
	Emitting                      // It may emit more of those that it has, or its last bundle is not committed.
	AwaitingAcks                  // Windows have closed whose messages are not yet acked.
	Settled                       // All that it holds belongs to open windows.
)

// activity follows the bundles of a job that have no source in them.
type activity struct {
	mu      sync.Mutex
	running map[*Bundle]time.Time
	lastEnd time.Time
	readers []func() ReadState
}

func (a *activity) begin(b *Bundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.running == nil {
		a.running = map[*Bundle]time.Time{}
	}
	a.running[b] = time.Now()
}

func (a *activity) end(b *Bundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, ok := a.running[b]; ok {
		delete(a.running, b)
		a.lastEnd = time.Now()
	}
}

// MarkAsSource keeps a source's bundle from counting as activity, since it runs even
// when there is no work.
func (b *Bundle) MarkAsSource() {
	a := &b.worker.job.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.running, b)
}

// Busy reports whether some step after a shuffle is taking its time.
func (j *Job) Busy() bool {
	a := &j.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(a.running)), func(began time.Time) bool { return time.Since(began) >= slowBundle })
}

// WatchReader makes [Job.AwaitSettled] wait for a reader.
func (j *Job) WatchReader(state func() ReadState) {
	a := &j.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readers = append(a.readers, state)
}

// Pulling reports whether some reader still takes messages.
func (j *Job) Pulling() bool {
	state, _, _ := j.activity.snapshot()
	return state == Pulling
}

// AwaitSettled waits, after [Job.Drain], until the job has done all that it will
// do unless a watermark moves. It reports false if ctx ended first.
//
// Acks may never come, since a timer or another source can hold the watermark
// back. So they are awaited only while bundles keep running.
func (j *Job) AwaitSettled(ctx context.Context) bool {
	poll := time.NewTicker(settlePoll)
	defer poll.Stop()
	for lastRead := time.Now(); ; {
		state, running, lastEnd := j.activity.snapshot()
		switch {
		case state <= Emitting:
			lastRead = time.Now()
		case running:
		case state == Settled, min(time.Since(lastRead), time.Since(lastEnd)) >= min(settledAfter, j.budget/3):
			return true
		}
		select {
		case <-poll.C:
		case <-ctx.Done():
			return false
		}
	}
}

// snapshot returns the state of the reader that is furthest behind.
func (a *activity) snapshot() (state ReadState, running bool, lastEnd time.Time) {
	a.mu.Lock()
	readers := a.readers
	a.mu.Unlock()
	state = Settled
	for _, reader := range readers {
		state = min(state, reader())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return state, len(a.running) > 0, a.lastEnd
}

// HandBack is for a reader that leaves its windows open at a stop. The job then does not end until it is halted.
func (j *Job) HandBack() { j.handBack() }

// HandingBack is closed by [Job.HandBack].
func (j *Job) HandingBack() <-chan struct{} { return j.handingBack }

// Halt keeps all further input from the job's DoFns, and stops acks by watermark.
//
// When a job on Prism fails or ends, its watermarks jump to the end of time.
// Without this, open windows would be written half full, and their messages acked.
// It reports false if the job was halted already, as a failed bundle does.
func (j *Job) Halt() bool { return !j.halted.Swap(true) }

// Halted reports whether the job that ctx was attached to has been halted.
func Halted(ctx context.Context) bool {
	j, ok := ctx.Value(jobKey{}).(*Job)
	return ok && j.halted.Load()
}
