package main

import (
	"encoding/json"
	"fmt"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

// cell is one key in one window, which starts at a Unix second.
type cell struct {
	key   string
	start int64
}

// verifyCounts merges rows by the one rule, and fails unless that gives the input's counts.
// Where the broker's clock chose the messages' times, it compares each key's total.
func (s *server) verifyCounts(output []connector.Message) error {
	type part struct {
		cell
		name string
	}
	kept := map[part]job.Row{}
	for _, m := range output {
		var row job.Row
		if err := json.Unmarshal(m.Data, &row); err != nil {
			return fmt.Errorf("the output has the row %q: %w", m.Data, err)
		}
		p := part{cell{row.Key, row.WindowStart.Unix()}, row.WindowPart}
		if old, ok := kept[p]; !ok || row.WindowVersion > old.WindowVersion {
			kept[p] = row
		}
	}
	got, want := map[cell]int64{}, s.trueCounts()
	for p, row := range kept {
		if s.History == "" {
			p.start = 0
		}
		got[p.cell] += row.Count
	}
	for c, count := range want {
		if got[c] != count {
			return fmt.Errorf("the counts of %+v add up to %d, and the input had %d messages", c, got[c], count)
		}
	}
	if len(got) != len(want) {
		return fmt.Errorf("the output has %d counts, and the input gives %d", len(got), len(want))
	}
	return nil
}

func (s *server) trueCounts() map[cell]int64 {
	counts := map[cell]int64{}
	for i := range s.Messages {
		c := cell{key: s.templates[i%len(s.templates)].Attributes[job.KeyAttribute]}
		if s.History != "" {
			at := s.timeOf(i).Unix()
			c.start = at - at%int64(s.Window.Seconds())
		}
		counts[c]++
	}
	return counts
}
