package process

import (
	"slices"
	"sync"
	"time"
)

// On Flink a checkpoint waits for every bundle ahead of it, and fails the job after
// 10 minutes. These limits keep bundles from waiting so long for failing calls.
const (
	// longestStall is how long one bundle waits with no outcome at all. It then fails, and its elements come again.
	longestStall = 5 * time.Minute
	// Once failures have held bundles up for stallBudget in one checkpointTimeout, further ones get shortPatience.
	checkpointTimeout, stallBudget, shortPatience = 10 * time.Minute, 3 * time.Minute, 2 * time.Second
)

// stalls are a pool's latest waits for elements that then failed, by subtask.
type stalls struct {
	mu    sync.Mutex
	waits []stall
}

type stall struct {
	task  string
	ended time.Time
	took  time.Duration
}

func (s *stalls) add(task string, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits = append(s.waits, stall{task, time.Now(), took})
}

// longestPatience returns zero unless a subtask's budget is spent.
func (s *stalls) longestPatience(task string) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waits = slices.DeleteFunc(s.waits, func(w stall) bool { return time.Since(w.ended) > checkpointTimeout })
	var spent time.Duration
	for _, w := range s.waits {
		if w.task == task {
			spent += w.took
		}
	}
	if spent >= stallBudget {
		return shortPatience
	}
	return 0
}
