package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// callScenarios have tables of their own, so that they can be measured without the rest.
const callScenarios = "calls,postgres"

// writeDocs puts the figures between their markers, and draws the chart.
func (r *results) writeDocs(root string) error {
	page := filepath.Join(root, "docs", "performance.md")
	calls, rest := r.split(strings.Split(callScenarios, ","))
	if err := replaceMarked(page, callsMarker, calls.ratios()+"\n"+calls.tables()); err != nil || len(rest.scenarios) == 0 {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(root, "docs", "performance.svg"), []byte(r.chart()), 0o644),
		replaceMarked(page, beginMarker, rest.ratios()+"\n"+rest.tables()),
		replaceMarked(filepath.Join(root, "README.md"), beginMarker, r.headline()),
	)
}

const (
	beginMarker = "<!-- Written by go run ./benchmark -write -->\n"
	callsMarker = "<!-- Written by go run ./benchmark -write -scenarios " + callScenarios + " -->\n"
	endMarker   = "<!-- End of the benchmark's figures -->"
)

func replaceMarked(path, marker, text string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), marker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return fmt.Errorf("%s has no place for the figures: add the lines %q and %q", path, strings.TrimSpace(marker), endMarker)
	}
	return os.WriteFile(path, []byte(before+marker+text+endMarker+after), 0o644)
}

func (r *results) headline() string {
	best := r.googlesBest()
	return fmt.Sprintf("Relaying 256-byte messages through Beam, `beampubsub relay` takes %.0f%% of the CPU time of a tuned relay on Google's client, "+
		"at %.1f times its throughput and %.0f%% of its peak memory. A pipeline that decodes, changes and encodes JSON takes %.0f%% of the CPU time. "+
		"[The benchmark](docs/performance.md) runs on loopback, against an in-memory broker.\n",
		100*r.small(ours, cpu)/best.microsEach, r.small(ours, throughput)/best.perSecond, 100*r.small(ours, memory)/best.peakMiB,
		100*r.median("json", ours, cpu)/r.median("json", google, cpu))
}
