package ackplan

import (
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

func TestARouteDecidesWhenAMessageIsDueAndWhetherItIsTaken(t *testing.T) {
	const second, minute, hour = 1000, 60_000, 3_600_000
	var (
		minutes, hours = Hop{Kind: WindowHop, Period: minute, Size: minute}, Hop{Kind: WindowHop, Period: hour, Size: hour}
		sliding        = Hop{Kind: WindowHop, Period: minute, Size: 3 * minute}
		group, lenient = Hop{Kind: GroupHop}, Hop{Kind: GroupHop, Wait: 10 * second}
		state          = Hop{Kind: StateHop, Wait: 5 * second}
	)
	for name, c := range map[string]struct {
		timing             Timing
		at, watermark, due mtime.Time
		dropped            bool
		wait               time.Duration
	}{
		"on time":                  {Timing{{minutes, group}}, 70 * second, 0, 2*minute - 1, false, time.Minute},
		"late in an open window":   {Timing{{minutes, group}}, 70 * second, 2*minute - 1, 2*minute - 1, false, time.Minute},
		"just too late":            {Timing{{minutes, group}}, 70 * second, 2 * minute, 2 * minute, true, time.Minute},
		"within the lateness":      {Timing{{minutes, lenient}}, second, 69 * second, 69 * second, false, 70 * time.Second},
		"the smallest lateness":    {Timing{{minutes, lenient}, {minutes, group}}, second, 69 * second, 69 * second, true, 70 * time.Second},
		"the last sliding window":  {Timing{{sliding, group}}, 70 * second, 0, 4*minute - 1, false, 3 * time.Minute},
		"the first sliding window": {Timing{{sliding, group}}, 70 * second, 2 * minute, 4*minute - 1, true, 3 * time.Minute},
		"minutes in hours":         {Timing{{minutes, group, hours, group}}, 70 * second, 0, hour - 1, false, time.Hour},
		"sliding on sliding":       {Timing{{sliding, group, sliding, group}}, 70 * second, 0, 6*minute - 1, false, 6 * time.Minute},
		"state, then a window":     {Timing{{state, minutes, group}}, 58 * second, 0, 2*minute - 1, false, 65 * time.Second},
		"late for global state":    {Timing{{state}}, second, minute, 65*second + 249, false, 5 * time.Second},
		"state in a window":        {Timing{{minutes, state}}, second, 0, minute - 1, false, 65 * time.Second},
		"the global window":        {Timing{{group}}, second, hour, AtEndOfRead, false, 0},
	} {
		due, taken := c.timing.Follow(c.at, c.watermark)
		if wait, _ := c.timing.Wait(); due != c.due || taken == c.dropped || wait != c.wait {
			t.Errorf("%s: due %d, taken %v, wait %v; want %d, %v, %v", name, due, taken, wait, c.due, !c.dropped, c.wait)
		}
	}
}

func TestTheWatermarkClosesWindowsAtTheirEndsAndExpiries(t *testing.T) {
	timing := Timing{{{Kind: WindowHop, Period: 100, Size: 100}, {Kind: GroupHop, Wait: 30}}}
	for move, want := range map[[2]mtime.Time]bool{{30, 99}: false, {99, 100}: true, {100, 129}: false, {129, 130}: true, {130, 199}: false} {
		if got := timing.Closes(move[0], move[1]); got != want {
			t.Errorf("from %d to %d: got %v", move[0], move[1], got)
		}
	}
}

func TestATimerOfProcessingTimeKeepsAnOldMessageUntilTheClocksTime(t *testing.T) {
	now := mtime.Now()
	if due, _ := (Timing{{{Kind: StateHop, Wait: 5000, ByClock: true}}}).Follow(1000, 0); due < now+5000 {
		t.Errorf("it is due %d ms from now, want 5000", due-now)
	}
}
