package shapes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// row is one output of a pipeline. Its JSON is that of pipelines.CountRow, and more.
type row struct {
	Write                  int
	Key                    string
	WindowStart, WindowEnd time.Time
	WindowPart             string
	WindowVersion          int64
	IDs                    []int // sorted
	Count                  int   `json:",omitempty"`
	// Run counts the processes that were started before the one that wrote it.
	Run int
}

// cell is one key in one window of one write.
type cell struct {
	write int
	key   string
	span
}

func (r row) cell() cell {
	return cell{r.Write, r.Key, span{r.WindowStart.UnixMilli(), r.WindowEnd.UnixMilli()}}
}

func (c cell) String() string {
	return fmt.Sprintf("write %d, key %s, window [%d, %d)", c.write, c.key, c.start, c.end)
}

// parts is what a consumer stores: one row for each part of each cell.
type parts map[cell]map[string]row

// upsert keeps the highest version of each part. Its error lists the rows whose
// identity breaks its promise.
func upsert(rows []row) (parts, error) {
	type version struct {
		cell
		part   string
		number int64
	}
	kept, seen := parts{}, map[version]row{}
	var broken []error
	for _, r := range slices.SortedStableFunc(slices.Values(rows), func(a, b row) int { return a.Run - b.Run }) {
		c := r.cell()
		if kept[c] == nil {
			kept[c] = map[string]row{}
		}
		v := version{c, r.WindowPart, r.WindowVersion}
		if twin, ok := seen[v]; ok && !slices.Equal(twin.IDs, r.IDs) {
			broken = append(broken, fmt.Errorf("%v: version %d of part %q is %v from run %d, and %v from run %d", c, v.number, v.part, twin.IDs, twin.Run, r.IDs, r.Run))
		}
		seen[v] = r
		switch old, ok := kept[c][v.part]; {
		case v.part == "":
			broken = append(broken, fmt.Errorf("%v: a row has no part", c))
		case !ok || v.number > old.WindowVersion:
			kept[c][v.part] = r
		case v.number < old.WindowVersion && r.Run > old.Run:
			broken = append(broken, fmt.Errorf("%v: part %q fell from version %d in run %d to %d in run %d", c, v.part, old.WindowVersion, old.Run, v.number, r.Run))
		}
	}
	return kept, errors.Join(broken...)
}

// table has the IDs of each cell's events, each as often as it was counted.
type table map[cell][]int

func (p parts) combine() table {
	t := table{}
	for c, rows := range p {
		for _, r := range rows {
			t[c] = append(t[c], r.IDs...)
		}
	}
	return t
}

// excess is an event that one table has more often in a cell than another has.
type excess struct {
	cell
	id int
}

// minus returns what t has and other lacks, in the order of the windows.
func (t table) minus(other table) (all []excess) {
	byWindow := func(a, b cell) int {
		return cmp.Or(compareSpans(a.span, b.span), a.write-b.write, cmp.Compare(a.key, b.key))
	}
	for _, c := range slices.SortedFunc(maps.Keys(t), byWindow) {
		left := map[int]int{}
		for _, id := range other[c] {
			left[id]++
		}
		for _, id := range t[c] {
			if left[id]--; left[id] < 0 {
				all = append(all, excess{c, id})
			}
		}
	}
	return all
}
