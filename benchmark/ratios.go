package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// ratios sets the connector beside the other contenders of the same run. It
// leaves out what did not run.
func (r *results) ratios() string {
	return r.relayRatios() + r.jobRatios() + r.archiveRatios() + r.historyRatios() + r.otherRatios()
}

func (r *results) median(scenario string, c contender, of measure) float64 {
	return r.figure(scenario, c, of).median
}

func (r *results) small(c contender, of measure) float64 { return r.median("small", c, of) }

// googlesBest takes each measure from whichever of one connection and two did better.
func (r *results) googlesBest() sample {
	return sample{
		microsEach: min(r.small(google, cpu), r.small(googleShared, cpu)),
		perSecond:  max(r.small(google, throughput), r.small(googleShared, throughput)),
		peakMiB:    min(r.small(google, memory), r.small(googleShared, memory)),
	}
}

func (r *results) relayRatios() string {
	var rows [][]string
	add := func(title, scenario string, of measure) {
		got, googles := r.median(scenario, ours, of), r.median(scenario, google, of)
		if scenario == "small" {
			googles = of(r.googlesBest())
		}
		if got > 0 {
			rows = append(rows, []string{title, number(got), times(got, googles), times(got, r.median(scenario, bare, of))})
		}
	}
	add("256 B: CPU, µs a message", "small", cpu)
	add("256 B: messages/s", "small", throughput)
	add("256 B: peak memory, MiB", "small", memory)
	add("10 KB: CPU, µs a message", "large", cpu)
	add("10 KB: peak memory less code, MiB", "large", memoryLessCode)
	add("300 messages/s: p99, ms", "latency", p99)
	add("300 messages/s: CPU, % of a core", "latency", corePart)
	return table(rows, "Relay", "Measured", "Times Google's client", "Times bare RPCs")
}

func (r *results) jobRatios() string {
	var rows [][]string
	for _, s := range r.scenarios {
		if micros := r.median(s.Name, ours, cpu); s.realJob && micros > 0 {
			rows = append(rows, []string{
				s.title, number(micros), times(micros, r.median(s.Name, google, cpu)), times(micros, r.small(ours, cpu)),
				times(r.median(s.Name, ours, throughput), r.median(s.Name, google, throughput)),
			})
		}
	}
	heads := []string{"Job", "CPU, µs a message", "Times Google's client", "Times the relay of 256 B", "Messages/s, times Google's client"}
	if r.small(ours, cpu) == 0 {
		const relayColumn = 3
		heads = slices.Delete(heads, relayColumn, relayColumn+1)
		for i, row := range rows {
			rows[i] = slices.Delete(row, relayColumn, relayColumn+1)
		}
	}
	return table(rows, heads...)
}

func (r *results) archiveRatios() string {
	var rows [][]string
	for _, name := range []string{"archive", "replay"} {
		small, large := r.median(name, ours, memory), r.median(name+"10", ours, memory)
		if micros := max(r.median(name, ours, cpu), r.median(name+"10", ours, cpu)); small > 0 && large > 0 {
			rows = append(rows, []string{"`" + name + "`", number(micros), times(micros, r.small(ours, cpu)), times(large, small)})
		}
	}
	return table(rows, "Files", "CPU, µs a message, at the dearer file size", "Times the relay of 256 B", "Peak memory at ten times the file size, times")
}

// historyRatios are 1 where time is linear in the messages, and memory is level.
func (r *results) historyRatios() string {
	var rows [][]string
	for _, name := range []string{"backfill", "group"} {
		whole := func(of measure) float64 { return r.median(name, ours, of) }
		quarter := func(of measure) float64 { return r.median(name+"-quarter", ours, of) }
		if whole(cpu) > 0 && quarter(cpu) > 0 {
			rows = append(rows, []string{
				"`" + name + "`", times(quarter(throughput), whole(throughput)), times(whole(cpu), quarter(cpu)), times(whole(memory), quarter(memory)),
			})
		}
	}
	return table(rows, "Old messages, four times as many", "Time a message, times", "CPU a message, times", "Peak memory, times")
}

func (r *results) otherRatios() string {
	rate := func(scenario string, c contender) float64 { return r.median(scenario, c, throughput) }
	var b strings.Builder
	if min(rate("capped", ours), rate("capped", ours32), rate("capped", ours64), rate("capped", google64)) > 0 {
		fmt.Fprintf(&b, "- With each stream capped at 10 MB/s, the default reaches %.0f%% of the throughput of the best fixed number of streams, its start included, and %s times that of Google's client.\n",
			100*rate("capped", ours)/max(rate("capped", ours32), rate("capped", ours64)), times(rate("capped", ours), rate("capped", google64)))
	}
	if rate("calls", ours) > 0 {
		fmt.Fprintf(&b, "- With calls of %v at a concurrency of %s, `process.Map` reaches %.0f%% of the ideal rate.\n", job.CallTime, grouped(job.CallConcurrency), 100*rate("calls", ours)*job.CallTime.Seconds()/job.CallConcurrency)
	}
	if min(rate("heavy", ours), rate("heavy", oursOneCore)) > 0 {
		fmt.Fprintf(&b, "- A CPU-heavy step through `process.Map` runs %s times as fast on all cores as on one.\n", times(rate("heavy", ours), rate("heavy", oursOneCore)))
	}
	if b.Len() == 0 {
		return ""
	}
	return "\n" + b.String()
}

func times(got, other float64) string {
	if other == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", got/other)
}
