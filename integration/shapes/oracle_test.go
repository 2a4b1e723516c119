package shapes

import (
	"strings"
	"testing"
	"time"
)

func TestTheOracleSeesEachKindOfDifference(t *testing.T) {
	events := []event{{at: 1000}, {at: 1500}}
	in := func(window int64, part string, version int64, run int, ids ...int) row {
		start := time.Unix(2*window, 0)
		return row{Key: "0", WindowStart: start, WindowEnd: start.Add(2 * time.Second), WindowPart: part, WindowVersion: version, Run: run, IDs: ids}
	}
	for name, c := range map[string]struct {
		rows          []row
		lost, surplus int
		broken        string
	}{
		"parts and a repeat":      {rows: []row{in(0, "a", 0, 0, 0), in(0, "b", 0, 0, 1), in(0, "a", 0, 1, 0)}},
		"versions out of order":   {rows: []row{in(0, "a", 2, 0, 0, 1), in(0, "a", 1, 0, 0)}},
		"a repeat in a new part":  {rows: []row{in(0, "a", 0, 0, 0, 1), in(0, "b", 0, 1, 1)}, surplus: 1},
		"a repeat in part":        {rows: []row{in(0, "a", 0, 0, 0, 1), in(0, "a", 1, 1, 1)}, lost: 1},
		"a right sum by luck":     {rows: []row{in(0, "a", 0, 0, 0, 0)}, lost: 1, surplus: 1},
		"two values of a version": {rows: []row{in(0, "a", 0, 0, 0, 1), in(0, "a", 0, 1, 1)}, broken: "version 0 of part"},
		"a version that falls":    {rows: []row{in(0, "a", 2, 0, 0, 1), in(0, "a", 1, 1, 0)}, broken: "fell from version 2"},
		"moved":                   {rows: []row{in(0, "a", 0, 0, 0), in(3, "a", 0, 0, 1)}, lost: 1, surplus: 1},
	} {
		sh := plain(write{fixed(2)})
		kept, err := upsert(c.rows)
		if (err == nil) != (c.broken == "") || err != nil && !strings.Contains(err.Error(), c.broken) {
			t.Errorf("%s: got %v, want %q", name, err, c.broken)
		}
		got := kept.combine()
		want := sh.truth(events)
		if lost, surplus := want.minus(got), got.minus(want); len(lost) != c.lost || len(surplus) != c.surplus {
			t.Errorf("%s: %v are lost and %v are surplus, want %d and %d", name, lost, surplus, c.lost, c.surplus)
		}
	}
}
