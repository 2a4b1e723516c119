package quarantine

import (
	"maps"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/outage"
)

const (
	// suspectsLife is how long a suspect is remembered after its last failure.
	suspectsLife = 30 * time.Minute
	// outagePatience is how long restarts go uncounted while every message fails.
	outagePatience = 5 * time.Minute
	// trialInterval is the least time between two tries of one message.
	trialInterval = 200 * time.Millisecond
)

// oneTrial blames a message after two failures: one among other messages, and one
// alone. Each costs a restart.
var oneTrial = outage.Patience{Retries: 1}

// suspects are the messages on which a step has failed. A reader keeps them
// across the job's restarts, so that it can try each alone.
type suspects struct {
	mu    sync.Mutex
	byID  map[messageID]*suspect
	guard outage.Guard
	// upAt is the last failure that was not part of an outage, and sweptAt when old suspects were last dropped.
	upAt, sweptAt time.Time
	// turnLimit, unless it is zero, is the most messages that a turn may take. It
	// lets those ahead of a bad message be committed before the next one is met.
	turnLimit int
	// restUntil slows the restarts down in an outage.
	restUntil time.Time
	// othersFirst asks for a turn of new messages before the next trial. Only
	// their success can tell a bad message from an outage.
	othersFirst bool
}

type messageID struct{ subscription, id string }

type suspect struct {
	record   outage.Record
	failedAt time.Time
	// detail says how it failed last, and blamed that the fault is its own.
	detail     string
	blamed     bool
	handedBack bool
}

// failed records that a step has failed on a message, after others had passed in the
// same turn. It reports whether the restart should be left out of the job's limit,
// as it is unless an outage has outlasted outagePatience.
func (s *suspects) failed(id messageID, detail string, passed int, now time.Time) (promising bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.makeRoom(now); s.byID[id] == nil {
		s.byID[id], s.turnLimit = new(suspect), max(passed, 1)
	}
	m := s.byID[id]
	m.failedAt, m.detail, m.blamed = now, detail, s.guard.Failed(&m.record, oneTrial, nil, now, now) == outage.Blamed
	s.restUntil, s.othersFirst = now.Add(s.guard.Pause(true, now)), true
	if !s.guard.Down() {
		s.upAt = now
	}
	return now.Sub(s.upAt) < outagePatience
}

// passed records that n messages have been through every step.
func (s *suspects) passed(n int, began, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > 0 {
		s.guard.Succeeded(began, now)
	}
	if s.othersFirst = false; s.turnLimit > 0 && n >= s.turnLimit {
		s.turnLimit *= 2
	}
}

// with calls change if id is a suspect, and returns the suspect as it was before.
func (s *suspects) with(id messageID, change func(*suspect)) (before suspect, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, found := s.byID[id]
	if found {
		before = *m
		change(m)
	}
	return before, found
}

func (s *suspects) look(id messageID) (suspect, bool) { return s.with(id, func(*suspect) {}) }

func (s *suspects) forget(id messageID) { s.with(id, func(*suspect) { delete(s.byID, id) }) }

// adopt takes a message that was accused elsewhere, unless more is known of it already.
func (s *suspects) adopt(id messageID, accused suspect) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeRoom(accused.failedAt)
	if known := s.byID[id]; known == nil || accused.blamed && !known.blamed {
		s.byID[id] = &accused
	}
}

func (s *suspects) makeRoom(now time.Time) {
	if s.byID == nil {
		s.byID = map[messageID]*suspect{}
	}
	if now.Sub(s.sweptAt) > time.Minute {
		s.sweptAt = now
		maps.DeleteFunc(s.byID, func(_ messageID, old *suspect) bool { return now.Sub(old.failedAt) > suspectsLife })
	}
}

// caution is what the suspects demand of a turn, as of its start.
type caution struct {
	anySuspects, resting, othersFirst bool
	turnLimit                         int
}

func (s *suspects) caution(now time.Time) caution {
	s.mu.Lock()
	defer s.mu.Unlock()
	return caution{len(s.byID) > 0, now.Before(s.restUntil), s.othersFirst, s.turnLimit}
}
