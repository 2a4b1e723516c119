package status

import (
	"time"

	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	// LongCall is how long a call lasts before it is a problem.
	LongCall = 10 * time.Second
	// firstAlarm is how long a call lasts before it is logged. Each further line waits
	// until the call's age has doubled.
	firstAlarm = 30 * time.Second
)

// An Alarm logs a call that does not return. Its zero value is ready, for one goroutine.
type Alarm struct {
	since  time.Time
	logged time.Duration // The call's age at the last line.
}

// Check logs the call that began at since, if a line about it is due.
func (a *Alarm) Check(step string, since, now time.Time, stack string) {
	if !since.Equal(a.since) {
		*a = Alarm{since: since}
	}
	if age := now.Sub(since); age >= max(firstAlarm, 2*a.logged) {
		a.logged = age
		logs.Warn("a step has been in one call for a long time", "step", step, "for", age.Round(time.Second), "stack", stack)
	}
}
