package main

import (
	"slices"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

// stopwatch times each message from its delivery to its publish, both as the
// broker sees them.
type stopwatch struct {
	mu      sync.Mutex
	started map[string]time.Time
	laps    []time.Duration
}

func (w *stopwatch) delivered(_ string, messages []connector.Message) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.started == nil {
		w.started = map[string]time.Time{}
	}
	for _, m := range messages {
		w.started[m.Attributes[idAttribute]] = now
	}
}

func (w *stopwatch) published(topic string, messages []connector.Message) {
	if topic != job.OutputTopic {
		return
	}
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, m := range messages {
		w.laps = append(w.laps, now.Sub(w.started[m.Attributes[idAttribute]]))
	}
}

// percentile is by nearest rank, and zero if nothing was timed.
func (w *stopwatch) percentile(p int) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.laps) == 0 {
		return 0
	}
	slices.Sort(w.laps)
	return w.laps[(len(w.laps)*p+99)/100-1]
}
