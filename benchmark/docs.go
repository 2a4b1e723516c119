package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// writeDocs puts the figures between their markers, and draws the chart.
func (r *results) writeDocs(root string) error {
	return errors.Join(
		os.WriteFile(filepath.Join(root, "docs", "performance.svg"), []byte(r.chart()), 0o644),
		replaceMarked(filepath.Join(root, "docs", "performance.md"), r.targets()+"\n"+r.tables()),
		replaceMarked(filepath.Join(root, "README.md"), r.headline()),
	)
}

const (
	beginMarker = "<!-- Written by go run ./benchmark -write -->\n"
	endMarker   = "<!-- End of the benchmark's figures -->"
)

func replaceMarked(path, text string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s has no place for the figures: add the lines %q and %q", path, strings.TrimSpace(beginMarker), endMarker)
	}
	return os.WriteFile(path, []byte(before+beginMarker+text+endMarker+after), 0o644)
}

func (r *results) small(c contender, of measure) float64 {
	return r.figure("small", c, of).median
}

// googlesBest takes each measure from whichever of one connection and two did better.
func (r *results) googlesBest() sample {
	return sample{
		microsEach: min(r.small(google, cpu), r.small(googleShared, cpu)),
		perSecond:  max(r.small(google, throughput), r.small(googleShared, throughput)),
		peakMiB:    min(r.small(google, memory), r.small(googleShared, memory)),
	}
}

func (r *results) headline() string {
	best := r.googlesBest()
	return fmt.Sprintf("Relaying 256-byte messages through Beam, `beampubsub relay` takes %.0f%% of the CPU time of a tuned relay on Google's client, "+
		"at %.1f times its throughput and %.0f%% of its peak memory. The command sets `GOGC=50`; at Go's default, which Google's client and your own programs have, "+
		"that is %.0f%%. [The benchmark](docs/performance.md) runs on loopback, against an in-memory broker.\n",
		100*r.small(ours, cpu)/best.microsEach, r.small(ours, throughput)/best.perSecond, 100*r.small(ours, memory)/best.peakMiB,
		100*r.figure("gogc100", ours, memory).median/best.peakMiB)
}

// targets holds the medians against what the project asks of itself.
func (r *results) targets() string {
	best := r.googlesBest()
	latency := func(c contender) float64 { return r.figure("latency", c, p99).median }
	atMost := func(got, limit float64, why string) string { return verdict(got <= limit, "≤", limit, why) }
	atLeast := func(got, limit float64, why string) string { return verdict(got >= limit, "≥", limit, why) }

	micros, rate, peak := r.small(ours, cpu), r.small(ours, throughput), r.small(ours, memory)
	tenfold, idle := r.figure("tenfold", ours, memory).median, r.figure("idle", ours, corePart).median
	untuned := r.figure("gogc100", ours, memory).median
	return table([][]string{
		{"CPU, µs a message", number(micros), atMost(micros, best.microsEach/3, "a third of Google's"), atMost(micros, r.small(bare, cpu), "bare RPCs")},
		{"Messages/s", number(rate), atLeast(rate, 1.5*best.perSecond, "1.5 times Google's"), atLeast(rate, r.small(bare, throughput), "bare RPCs")},
		{"p99 at 300 messages/s, ms", number(latency(ours)), atMost(latency(ours), latency(google), "Google's with 10 ms batches"), atMost(latency(ours), 3, "")},
		{"Peak memory, MiB, at its `GOGC` of 50", number(peak), atMost(peak, best.peakMiB, "Google's at 100"), atMost(peak, 100, "")},
		{"The same at ten times the backlog", number(tenfold), atMost(tenfold, 1.3*peak, "30% more"), ""},
		{"Peak memory at `GOGC=100`, MiB", number(untuned), "", atMost(untuned, best.peakMiB, "Google's at 100")},
		{"Idle, % of a core", number(idle), atMost(idle, 5, ""), atMost(idle, 1, "")},
	}, "Relay of 256 B", "Measured", "Required", "Aim")
}

func verdict(met bool, relation string, limit float64, why string) string {
	word := "Met"
	if !met {
		word = "**Missed**"
	}
	if why != "" {
		why = ", " + why
	}
	return fmt.Sprintf("%s: %s %s%s", word, relation, number(limit), why)
}
