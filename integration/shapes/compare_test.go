package shapes

import (
	"maps"
	"slices"
	"strings"
)

// cell is one key in one window.
type cell struct {
	key int
	end int64
}

// tally counts how often each event is in some rows.
type tally map[int]int

// compare allows only the differences that docs/guarantees.md lists.
func (tr *trial) compare(rows []row) {
	sh := tr.shape
	want, written, seen := map[cell]tally{}, map[cell]map[int][]tally{}, tally{}
	for id, e := range tr.events {
		for end, times := range sh.model(e.at) {
			if c := (cell{keyOf(id), end}); !tr.mayMove(id) {
				want[c] = with(want[c], id, times)
			}
		}
	}
	for _, r := range rows {
		ids, held := numbers(r.IDs), tally{}
		c := cell{keyOf(ids[0]), r.End}
		for _, id := range ids {
			seen[id]++
			if tr.mayMove(id) {
				continue
			}
			if held[id]++; want[c][id] == 0 {
				tr.t.Errorf("event %d at %d is in a wrong window, which ends at %d", id, tr.events[id].at, r.End)
			}
		}
		if written[c] == nil {
			written[c] = map[int][]tally{}
		}
		written[c][r.Run] = append(written[c][r.Run], held)
	}
	for id := range tr.events {
		if seen[id] == 0 {
			tr.t.Errorf("event %d was lost", id)
		}
	}
	for c, events := range want {
		tr.compareCell(c, events, written[c])
	}
}

func with(t tally, id, times int) tally {
	if t == nil {
		t = tally{}
	}
	t[id] += times
	return t
}

// mayMove reports whether an event may have come after its window had expired.
func (tr *trial) mayMove(id int) bool {
	return tr.events[id].late && tr.shape.First.Size > 0 && tr.shape.Lateness < lateness
}

func (tr *trial) compareCell(c cell, want tally, byRun map[int][]tally) {
	sh := tr.shape
	early := strings.HasPrefix(sh.Trigger, "early")
	// These shapes write something of a message before all of it is safe, so even a clean stop repeats rows.
	repeatsAtAStop := early || sh.Trigger == "accumulating" || sh.First.slide() || sh.Second.slide() ||
		slices.ContainsFunc(sh.Steps, func(name string) bool { return name != "reshuffle" && name != "flatten" })

	runsOf := map[int][]int{}
	wholeRun := false
	for _, run := range slices.Sorted(maps.Keys(byRun)) {
		sum := tally{}
		for _, held := range byRun[run] {
			for id, times := range held {
				sum[id] += times
			}
		}
		for id, times := range sum {
			runsOf[id] = append(runsOf[id], run)
			if times > want[id] && sh.Trigger != "accumulating" {
				tr.t.Errorf("run %d counted event %d %d times in %+v, want %d", run, id, times, c, want[id])
			}
		}
		wholeRun = wholeRun || tr.holdsAllOnTime(sum, want)
	}
	for id := range want {
		runs := runsOf[id]
		if len(runs) == 0 {
			tr.t.Errorf("event %d was lost from %+v", id, c)
		}
		for _, run := range runs[:max(len(runs)-1, 0)] {
			if !tr.killed[run] && !repeatsAtAStop {
				tr.t.Errorf("event %d in %+v was repeated after the clean stop of run %d", id, c, run)
			}
		}
	}
	if sh.First.Size > 0 && (early && !wholeRun || !early && !tr.firstRowIsWhole(want, byRun)) {
		tr.t.Errorf("%+v was written in part: got %v by run, want %v", c, byRun, want)
	}
}

// firstRowIsWhole looks past the rows that hold only late events.
func (tr *trial) firstRowIsWhole(want tally, byRun map[int][]tally) bool {
	for _, run := range slices.Sorted(maps.Keys(byRun)) {
		for _, held := range byRun[run] {
			for id := range held {
				if !tr.events[id].late {
					return tr.holdsAllOnTime(held, want)
				}
			}
		}
	}
	return true
}

func (tr *trial) holdsAllOnTime(held, want tally) bool {
	for id, times := range want {
		if !tr.events[id].late && held[id] != times {
			return false
		}
	}
	return true
}
