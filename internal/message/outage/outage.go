// Package outage tells a message that is itself at fault from one that fails
// because something that it needs is down.
//
// A message is blamed once it has used up its [Patience] while others succeed. When
// nothing succeeds, time does not count against it. So that a bad message with
// nothing to be compared to does not wait for ever, it is blamed all the same after
// a quiet time.
package outage

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// When nothing succeeds, the failing messages are taken for bad ones only if there
	// are not many: one, or few under a Patience with no time. Up to some are taken so
	// if they began within closeToSuccess of a success, as the last of a backlog do.
	few, some      = 5, 25
	closeToSuccess = 250 * time.Millisecond
	// More messages than that wait ten times their Patience for each, and at least
	// leastWaitForEach. At most mostRemembered first tries are kept, since by then the
	// wait outlasts their leases.
	leastWaitForEach, mostRemembered = time.Minute, 120

	// While others succeed only after retries, a message must fail timesHardest as often as the
	// hardest of those did, or it may be only as unlucky. That figure fades with time.
	timesHardest, hardestHalfLife = 3, 30 * time.Second

	// ShortestWait is the least time before a message is blamed with no success to
	// compare it to.
	ShortestWait = 2 * time.Second

	// The backoff stops doubling at these, under a Patience with a time and without one.
	longestTimedBackoff, longestBackoff = 5 * time.Second, 30 * time.Second

	shortestPause, longestPause = 20 * time.Millisecond, 2 * time.Second
)

// Patience says how often a message is tried again, and for how long, before it may be blamed.
type Patience struct {
	Retries int
	For     time.Duration
	// Backoff is the wait before the first retry.
	Backoff time.Duration
}

// Record is what a [Guard] knows of one message, or of several that are tried
// together. Its zero value is a message that has not been tried.
type Record struct {
	// Others is how many messages the record stands for, beyond the first.
	Others int
	// Ordered says that the rest of a key waits behind the message. A few such messages
	// stop everything, so they are never taken for the last of a backlog.
	Ordered bool

	// Another try that began from comparedFrom on, and succeeded, suggests that the
	// fault is the message's own.
	firstFailed, comparedFrom, lastFailed time.Time
	tries                                 int
	// These leave out outages.
	failures int
	spent    time.Duration
}

// Part returns the record of some of r's messages, which are tried by themselves from now on.
func (r *Record) Part(now time.Time) Record {
	return Record{Ordered: r.Ordered, firstFailed: r.firstFailed, comparedFrom: now, lastFailed: now}
}

// Wait returns how long to wait before r is tried again.
func (p Patience) Wait(r *Record) time.Duration {
	wait, doublings, longest := p.Backoff, r.tries-1, longestTimedBackoff
	if p.For == 0 {
		doublings, longest = r.failures-1, longestBackoff
	}
	if p.For == 0 && r.failures > p.Retries { // Its retries are used up, and it only waits for a verdict.
		wait, doublings = max(wait, ShortestWait), 0
	}
	for ; doublings > 0 && wait < longest; doublings-- {
		wait = min(2*wait, longest)
	}
	// The jitter keeps messages that failed together from coming back together.
	return wait + rand.N(wait/4+1)
}

// A Verdict is what follows from a failed try.
type Verdict int

// The verdicts. Unless it is Blamed, the message must be tried again.
const (
	Unclear Verdict = iota // It may be an outage.
	Suspect                // It has failed several times while others succeeded.
	Blamed
)

// Guard follows the tries of one step. Its zero value is ready. It is not safe for concurrent use.
type Guard struct {
	// succeededFrom is the latest start of a try that succeeded, and succeededAt the latest end.
	succeededFrom, succeededAt time.Time
	// inARow counts the messages that have failed for the first time since then, the newest at newest.
	inARow int
	newest time.Time
	// unexplained are the first tries that failed, and began no earlier than succeededFrom.
	// Unlike inARow they outlast the success of a slow try that began before the outage.
	unexplained []firstTry
	downSince   time.Time // Zero outside an outage.
	unreachable bool
	// guessed says that a message was blamed with no success to compare it to.
	// guessedWrong says that new messages failed afterwards.
	guessed, guessedWrong bool
	// hardest is the most failures that a message got over lately, at hardestAt.
	hardest   int
	hardestAt time.Time
}

type firstTry struct {
	began    time.Time
	messages int
	ordered  bool
}

// Succeeded records a try that ran from began until now.
func (g *Guard) Succeeded(began, now time.Time) {
	from := later(began, g.succeededFrom)
	*g = Guard{
		succeededFrom: from, succeededAt: now, hardest: g.hardest, hardestAt: g.hardestAt,
		unexplained: slices.DeleteFunc(g.unexplained, func(t firstTry) bool { return t.began.Before(from) }),
	}
}

// Recovered records that r's try has succeeded, after however many failures.
func (g *Guard) Recovered(r *Record, now time.Time) {
	if r.failures > 0 && r.failures >= g.hardestAsOf(now) {
		g.hardest, g.hardestAt = r.failures, now
	}
}

func (g *Guard) hardestAsOf(now time.Time) int {
	return int(math.Round(float64(g.hardest) * math.Exp2(-now.Sub(g.hardestAt).Seconds()/hardestHalfLife.Seconds())))
}

// MayBeRefused reports whether r's failures may be a rate limit's refusals: others
// have lately succeeded after about as many.
func (g *Guard) MayBeRefused(r *Record, now time.Time) bool {
	return r.tries <= timesHardest*g.hardestAsOf(now)
}

// Failed records a try that ran from began until now, and ended with err.
func (g *Guard) Failed(r *Record, p Patience, err error, began, now time.Time) Verdict {
	up := g.isUp(now)
	if r.tries++; !g.Down() {
		r.failures++
	}
	if r.firstFailed.IsZero() {
		r.firstFailed, r.comparedFrom, up = now, now, false
		g.addNew(firstTry{began, 1 + r.Others, r.Ordered}, now)
	}
	if g.unreachable = namesDependency(err); g.unreachable {
		g.newest = now
	}
	quiet, short := g.quietToGuess(p, errors.Is(err, context.DeadlineExceeded))
	if !g.Down() && (g.unreachable || g.inARow > some || !short && !g.isUp(now) && r.tries > 1) {
		g.downSince = now
	}
	compared, hardest := up && !g.succeededFrom.Before(r.comparedFrom), g.hardestAsOf(now)
	if compared {
		// A wait for its turn is no retry, so it counts only as far as a backoff would.
		r.spent += now.Sub(later(r.lastFailed, began.Add(-longestTimedBackoff*5/4)))
	}
	r.lastFailed = now
	switch {
	case compared && r.failures > p.Retries && r.spent >= p.For && (p.For == 0 || r.failures >= timesHardest*hardest):
		return Blamed
	case r.tries > p.Retries && now.Sub(later(r.firstFailed, later(g.succeededAt, g.newest))) >= quiet:
		g.guessed = true
		return Blamed
	case compared && r.failures > timesHardest*max(hardest, 1):
		return Suspect
	default:
		return Unclear
	}
}

func (g *Guard) addNew(t firstTry, now time.Time) {
	g.inARow, g.newest, g.guessedWrong = g.inARow+t.messages, now, g.guessed
	if !t.began.Before(g.succeededFrom) {
		g.unexplained = append(g.unexplained[max(len(g.unexplained)-mostRemembered, 0):], t)
	}
}

// quietToGuess returns for how long nothing may succeed, and nothing new may fail, before what still
// fails is blamed. short says that the messages are more likely bad than caught in an outage.
func (g *Guard) quietToGuess(p Patience, timedOut bool) (_ time.Duration, short bool) {
	n, lastOfBacklog := 0, true
	for _, t := range g.unexplained {
		n, lastOfBacklog = n+t.messages, lastOfBacklog && !t.ordered && t.began.Sub(g.succeededAt) <= closeToSuccess
	}
	most := 1
	switch {
	case lastOfBacklog:
		most = some
	case p.For == 0:
		most = few
	case timedOut:
		most = 0
	}
	if n > most || g.guessedWrong && n > 0 {
		return time.Duration(n) * max(10*p.For, leastWaitForEach), false
	}
	return max(p.For, ShortestWait), true
}

// Unexplained reports whether r has failed for a while, with no success to show that the fault is its own.
func (g *Guard) Unexplained(r *Record, now time.Time) bool {
	return r.tries > 0 && now.Sub(r.firstFailed) >= ShortestWait && (!g.isUp(now) || g.succeededFrom.Before(r.comparedFrom))
}

// Unreachable reports whether the latest try ended with an error that names the dependency.
func (g *Guard) Unreachable() bool { return g.unreachable }

// isUp reports whether the latest news of the dependency is good.
func (g *Guard) isUp(now time.Time) bool {
	return !g.Down() && (g.inARow == 0 || now.Sub(g.succeededAt) < ShortestWait)
}

// Down reports whether everything fails, or the dependency cannot be reached.
func (g *Guard) Down() bool { return !g.downSince.IsZero() }

// DownFor returns zero outside an outage.
func (g *Guard) DownFor(now time.Time) time.Duration {
	if !g.Down() {
		return 0
	}
	return now.Sub(g.downSince)
}

// Pause returns how long after the start of the last try the next may start: at once
// outside an outage. In one, retries slow down while nothing succeeds. New messages
// slow down less and should go first, since only they can show that the outage is
// just a burst of bad messages.
func (g *Guard) Pause(retry bool, now time.Time) time.Duration {
	switch {
	case !g.Down():
		return 0
	case !retry:
		return shortestPause
	default:
		return min(max(g.DownFor(now)/4, shortestPause), longestPause)
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
