package shapes

import (
	"strings"

	"github.com/beampubsub/beampubsub/connector"
)

// mostShown is how many differences of a kind a failure lists.
const mostShown = 5

// rows returns all that has been written so far.
func (tr *trial) rows() []row {
	parse := func(m connector.Message) row {
		r, err := parseRow(m)
		if err != nil {
			tr.t.Fatalf("the row %s with %v: %v", m.Data, m.Attributes, err)
		}
		return r
	}
	for _, m := range tr.Drain("rows") {
		tr.published = append(tr.published, parse(m))
	}
	var printed []row
	for _, p := range tr.runs {
		for line := range strings.Lines(p.Stdout()) {
			if strings.HasSuffix(line, "\n") { // Otherwise a kill has cut it short.
				printed = append(printed, parse(connector.Message{Data: []byte(line)}))
			}
		}
	}
	return append(printed, tr.published...)
}

// uncopied returns the events that have not reached the topic of copies.
func (tr *trial) uncopied() (ids []int) {
	for _, m := range tr.Drain("copies") {
		tr.copied[numbers(string(m.Data))[0]] = true
		if _, ok := m.Attributes["window_part"]; ok {
			tr.t.Fatalf("a copy that was never grouped has %v", m.Attributes)
		}
	}
	events, _ := tr.input.snapshot()
	for id := range events {
		if !tr.copied[id] {
			ids = append(ids, id)
		}
	}
	return ids
}

// wantNoneTooLow fails if an event is missing from the table, and returns what it has too often.
func (tr *trial) wantNoneTooLow() (kept parts, surplus []excess) {
	tr.t.Helper()
	if lost := tr.uncopied(); len(lost) > 0 && (tr.shape.Copies || len(tr.shape.Writes) == 0) {
		tr.t.Errorf("event %d was lost from the copies, and %d more", lost[0], len(lost)-1)
	}
	kept, err := upsert(tr.rows())
	if err != nil {
		tr.t.Errorf("%.2000s", err)
	}
	events, _ := tr.input.snapshot()
	got := kept.combine()
	want := tr.shape.truth(events)
	tr.report("was lost from", want.minus(got))
	return kept, got.minus(want)
}

// wantTrueTable fails unless the merged rows equal the model's table.
func (tr *trial) wantTrueTable() parts {
	tr.t.Helper()
	kept, surplus := tr.wantNoneTooLow()
	tr.report("is once too often in", surplus)
	return kept
}

func (tr *trial) report(what string, differences []excess) {
	tr.t.Helper()
	events, _ := tr.input.snapshot()
	rows := tr.rows()
	for _, d := range differences[:min(len(differences), mostShown)] {
		tr.t.Errorf("event %d %s %v; it is one of %d", d.id, what, d.cell, len(differences))
		if d.id != anyEvent {
			tr.t.Logf("\tthe event is %+v", events[d.id])
		}
		for _, r := range rows {
			if r.cell() == d.cell {
				tr.t.Logf("\trun %d wrote part %q, version %d: %v", r.Run, r.WindowPart, r.WindowVersion, r.IDs)
			}
		}
	}
}
