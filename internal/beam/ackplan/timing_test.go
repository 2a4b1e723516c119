package ackplan

import (
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
)

func TestARouteDecidesWhenAMessageIsDueAndWhetherItCountsInItsWindow(t *testing.T) {
	const second, minute, hour = 1000, 60_000, 3_600_000
	var (
		minutes, hours = Hop{Kind: WindowHop, Period: minute, Size: minute}, Hop{Kind: WindowHop, Period: hour, Size: hour}
		sliding        = Hop{Kind: WindowHop, Period: minute, Size: 3 * minute}
		group          = Hop{Kind: GroupHop, Frame: rows.Frame{Size: minute, Fused: true}}
		accumulating   = Hop{Kind: GroupHop, Wait: 10 * second, Frame: rows.Frame{Size: minute, Wait: 10 * second, Accumulates: true}}
		early, slower  = Hop{Kind: GroupHop, Frame: rows.Frame{Size: minute, Grain: second, Fused: true}}, Hop{Kind: GroupHop, Frame: rows.Frame{Size: minute, Grain: second}}
		bare, lenient  = Hop{Kind: GroupHop}, Hop{Kind: GroupHop, Wait: 10 * second}
		state, plain   = Hop{Kind: StateHop, Wait: 5 * second}, Hop{Kind: PlainHop}
		shuffle        = Hop{Kind: ShuffleHop}
	)
	for name, c := range map[string]struct {
		timing                    Timing
		at, watermark, first, due mtime.Time
		blocked                   bool
		wait                      time.Duration
	}{
		"on time":                       {Timing{{minutes, group}}, 70 * second, 0, 2*minute - 1, 2*minute - 1, false, time.Minute},
		"late in an open window":        {Timing{{minutes, group}}, 70 * second, 2*minute - 1, 2*minute - 1, 2*minute - 1, false, time.Minute},
		"just too late":                 {Timing{{minutes, group}}, 70 * second, 2 * minute, 2 * minute, 2 * minute, false, time.Minute},
		"too late, with no stamp":       {Timing{{minutes, bare}}, 70 * second, 2 * minute, 2 * minute, 2 * minute, true, time.Minute},
		"too late, and the stamp lost":  {Timing{{minutes, group, plain}}, 70 * second, 2 * minute, 2 * minute, 2 * minute, true, time.Minute},
		"within the lateness":           {Timing{{minutes, lenient}}, second, 69 * second, 69 * second, 69 * second, false, 70 * time.Second},
		"the smallest lateness":         {Timing{{minutes, lenient}, {minutes, bare}}, second, 69 * second, 69 * second, 69 * second, true, 70 * time.Second},
		"panes that accumulate":         {Timing{{minutes, accumulating}}, second, 65 * second, 70*second - 1, 70*second - 1, false, 70 * time.Second},
		"an early pane":                 {Timing{{minutes, early}}, 70 * second, 50 * second, 50 * second, 50 * second, false, time.Minute},
		"an early pane, shuffled first": {Timing{{shuffle, minutes, slower}}, 70 * second, 50 * second, 71*second - 1, 71*second - 1, false, time.Minute},
		"an early pane, shuffled later": {Timing{{minutes, early, shuffle}}, 70 * second, 50 * second, 50 * second, 2*minute - 1, false, time.Minute},
		"sliding windows":               {Timing{{sliding, group}}, 70 * second, 0, 2*minute - 1, 4*minute - 1, false, 3 * time.Minute},
		"late for the first of them":    {Timing{{sliding, group}}, 70 * second, 130 * second, 130 * second, 4*minute - 1, false, 3 * time.Minute},
		"minutes in hours":              {Timing{{minutes, group, hours, group}}, 70 * second, 0, 2*minute - 1, hour - 1, false, time.Hour},
		"sliding on sliding":            {Timing{{sliding, group, sliding, group}}, 70 * second, 0, 2*minute - 1, 6*minute - 1, false, 6 * time.Minute},
		"state, then a window":          {Timing{{state, minutes, group}}, 58 * second, 0, 0, 2*minute - 1, false, 65 * time.Second},
		"late for global state":         {Timing{{state}}, second, minute, minute, 65*second + 249, false, 5 * time.Second},
		"state in a window":             {Timing{{minutes, state}}, second, 0, 0, minute - 1, false, 65 * time.Second},
		"the global window":             {Timing{{bare}}, second, hour, AtEndOfRead, AtEndOfRead, false, 0},
	} {
		got := c.timing.Follow(c.at, c.watermark, false)
		if wait, _ := c.timing.Wait(); got.First != c.first || got.Due != c.due || got.Blocked != c.blocked || wait != c.wait {
			t.Errorf("%s: got %+v and a wait of %v; want %d to %d, blocked %v, %v", name, got, wait, c.first, c.due, c.blocked, c.wait)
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
	if due := (Timing{{{Kind: StateHop, Wait: 5000, ByClock: true}}}).Follow(1000, 0, false).Due; due < now+5000 {
		t.Errorf("it is due %d ms from now, want 5000", due-now)
	}
}
