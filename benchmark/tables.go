package main

import (
	"fmt"
	"strings"
)

// tables returns the figures as Markdown.
func (r *results) tables() string {
	var backlog, steady [][]string
	for _, s := range r.scenarios {
		for i, c := range s.contenders {
			cell := func(of measure) string { return r.figure(s.Name, c, of).String() }
			title, size := s.title+" (`"+s.Name+"`)", grouped(s.Messages)
			if i > 0 {
				title, size = "", ""
			}
			switch name := contenderTitles[c]; {
			case s.Messages > 0:
				backlog = append(backlog, []string{title, size, name, cell(cpu), cell(throughput), cell(memory), number(r.figure(s.Name, c, code).median)})
			case s.Rate > 0:
				steady = append(steady, []string{title, name, cell(p50), cell(p99), cell(corePart), cell(memory)})
			default:
				steady = append(steady, []string{title, name, "", "", cell(corePart), cell(memory)})
			}
		}
	}
	runs := 0
	for _, samples := range r.samples {
		runs = max(runs, len(samples))
	}
	return fmt.Sprintf("Machine: %s. Runs: %d. A figure is the median, with the lowest and highest in brackets; one without brackets is a single run.\n", r.host, runs) +
		table(backlog, "Backlog", "Messages", "Contender", "CPU, µs a message", "Messages/s", "Peak memory, MiB", "Of that, code") +
		table(steady, "Steady load", "Contender", "p50, ms", "p99, ms", "CPU, % of a core", "Peak memory, MiB")
}

func table(rows [][]string, heads ...string) string {
	if len(rows) == 0 {
		return ""
	}
	var b strings.Builder
	fmt.Fprintf(&b, "\n| %s |\n%s|\n", strings.Join(heads, " | "), strings.Repeat("|---", len(heads)))
	for _, row := range rows {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(row, " | "))
	}
	return b.String()
}
