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
		replaceMarked(filepath.Join(root, "docs", "performance.md"), r.ratios()+"\n"+r.tables()),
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

func (r *results) headline() string {
	best := r.googlesBest()
	return fmt.Sprintf("Relaying 256-byte messages through Beam, `beampubsub relay` takes %.0f%% of the CPU time of a tuned relay on Google's client, "+
		"at %.1f times its throughput and %.0f%% of its peak memory. A pipeline that decodes, changes and encodes JSON takes %.0f%% of the CPU time. "+
		"[The benchmark](docs/performance.md) runs on loopback, against an in-memory broker.\n",
		100*r.small(ours, cpu)/best.microsEach, r.small(ours, throughput)/best.perSecond, 100*r.small(ours, memory)/best.peakMiB,
		100*r.median("json", ours, cpu)/r.median("json", google, cpu))
}
