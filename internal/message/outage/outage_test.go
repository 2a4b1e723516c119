package outage

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// traffic is messages that come at the given times, and what becomes of each try.
type traffic struct {
	arrivals []time.Duration
	fails    func(message int, at time.Duration) bool
}

type result struct {
	blamed    []int
	succeeded int
	tries     int
	took      time.Duration
}

// play tries one message a millisecond, as a caller should, for up to 10 minutes.
func (tr traffic) play() (out result) {
	type message struct {
		Record
		n   int
		due time.Duration
	}
	var g Guard
	var retries []*message
	start, next := time.Unix(1e9, 0), 0
	var last time.Duration
	for at := time.Duration(0); at < 10*time.Minute && (next < len(tr.arrivals) || len(retries) > 0); at += time.Millisecond {
		var m *message
		now := start.Add(at)
		hasNew := next < len(tr.arrivals) && tr.arrivals[next] <= at
		switch i := slices.IndexFunc(retries, func(m *message) bool { return m.due <= at }); {
		case hasNew && (i < 0 || g.Down() || out.tries%2 == 0):
			if m = (&message{n: next}); at-last < g.Pause(&m.Record, now) {
				continue
			}
			next++
		case i >= 0:
			if m = retries[i]; at-last < g.Pause(&m.Record, now) {
				continue
			}
			retries = slices.Delete(retries, i, i+1)
		default:
			continue
		}
		out.tries, out.took, last = out.tries+1, at, at
		switch {
		case !tr.fails(m.n, at):
			g.Succeeded(&m.Record, now, now)
			out.succeeded++
		case g.Failed(&m.Record, 3, now):
			out.blamed = append(out.blamed, m.n)
		default:
			m.due = at + 100*time.Millisecond<<min(m.Failures(), 4)
			retries = append(retries, m)
		}
	}
	slices.Sort(out.blamed)
	return out
}

func every(gap time.Duration, n int) (arrivals []time.Duration) {
	for i := range n {
		arrivals = append(arrivals, time.Duration(i)*gap)
	}
	return arrivals
}

func TestExactlyTheBadMessagesAreBlamedAndSoon(t *testing.T) {
	for name, c := range map[string]struct {
		arrivals []time.Duration
		bad      func(int) bool
	}{
		"alone":               {every(0, 1), func(int) bool { return true }},
		"spread":              {every(0, 520), func(n int) bool { return n%26 == 0 }},
		"first":               {every(0, 520), func(n int) bool { return n < 20 }},
		"last":                {every(0, 520), func(n int) bool { return n >= 500 }},
		"two in three":        {every(0, 3000), func(n int) bool { return n%3 != 0 }},
		"a burst in a stream": {every(10*time.Millisecond, 1000), func(n int) bool { return n >= 100 && n < 400 }},
		"a burst, then a few": {append(every(0, 300), 5*time.Second, 8*time.Second, 11*time.Second), func(n int) bool { return n < 300 }},
	} {
		got := traffic{c.arrivals, func(n int, _ time.Duration) bool { return c.bad(n) }}.play()
		var want []int
		for n := range c.arrivals {
			if c.bad(n) {
				want = append(want, n)
			}
		}
		if late := got.took - slices.Max(c.arrivals); !slices.Equal(got.blamed, want) || late > 15*time.Second {
			t.Errorf("%s: blamed %d of %d, the last %v after the last arrival", name, len(got.blamed), len(want), late)
		}
	}
}

func TestAnOutageOfAMinuteBlamesNextToNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	during := func(at time.Duration) bool { return at >= time.Second && at < 61*time.Second }
	down := func(_ int, at time.Duration) bool { return during(at) }
	for name, c := range map[string]struct {
		traffic
		most int
	}{
		"a backlog":      {traffic{every(0, 5000), down}, 0},
		"a stream":       {traffic{every(200*time.Millisecond, 400), down}, 0},
		"a trickle":      {traffic{every(5*time.Second, 15), down}, 1},
		"from the start": {traffic{every(0, 20), func(_ int, at time.Duration) bool { return at < time.Minute }}, 0},
		"19 in 20 fail":  {traffic{every(0, 5000), func(_ int, at time.Duration) bool { return during(at) && random.IntN(20) > 0 }}, 0},
		"it flaps":       {traffic{every(0, 5000), func(_ int, at time.Duration) bool { return during(at) && at%(10*time.Second) > 300*time.Millisecond }}, 0},
	} {
		got := c.play()
		if len(got.blamed) > c.most || got.succeeded+len(got.blamed) != len(c.arrivals) {
			t.Errorf("%s: %d blamed and %d succeeded, of %d", name, len(got.blamed), got.succeeded, len(c.arrivals))
		}
	}
}

func TestAnOutageSlowsTheTries(t *testing.T) {
	got := traffic{every(0, 500), func(int, time.Duration) bool { return true }}.play()
	if len(got.blamed) > 0 || got.tries > 500+400 {
		t.Errorf("in 10 minutes, %d were blamed after %d tries", len(got.blamed), got.tries)
	}
}
