// Package progress tells how far a command has come: in a line that a terminal
// redraws while it runs, and in a summary at its end.
package progress

import (
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Figures says which counts a command reports even when they are zero.
type Figures struct {
	Reads, Publishes, Archives bool
	// Windows adds late messages, if there are any.
	Windows bool
}

// Summary describes a whole run.
func (f Figures) Summary(c metrics.Counts, elapsed time.Duration) string {
	c.Held = 0
	return fmt.Sprintf("%s in %v", f.list(c), elapsed.Round(10*time.Millisecond))
}

// live describes a run under way, given its counts an interval earlier.
func (f Figures) live(c, earlier metrics.Counts, interval time.Duration) string {
	moved := c.Published - earlier.Published
	if f.Reads {
		moved = c.Received - earlier.Received
	}
	return fmt.Sprintf("%s (%.0f/s)", f.list(c), float64(moved)/interval.Seconds())
}

func (f Figures) list(c metrics.Counts) string {
	var parts []string
	for _, count := range f.shown(c) {
		parts = append(parts, fmt.Sprintf("%s %v", count.Key, count.Value))
	}
	return strings.Join(parts, ", ")
}

// Attrs returns the counts of a whole run as the fields of a log line.
func (f Figures) Attrs(c metrics.Counts) []slog.Attr {
	c.Held = 0
	counts := f.shown(c)
	for i := range counts {
		counts[i].Key = strings.NewReplacer(" ", "_", "-", "_").Replace(counts[i].Key)
	}
	return counts
}

func (f Figures) shown(c metrics.Counts) (counts []slog.Attr) {
	add := func(name string, value int64, always bool) {
		if always || value != 0 {
			counts = append(counts, slog.Int64(name, value))
		}
	}
	add("received", c.Received, f.Reads)
	add("published", c.Published-c.DeadLettered, f.Publishes) // Dead letters count as published too, so take them off.
	add("archived", c.Archived, f.Archives)
	add("files", c.ArchiveFiles, f.Archives)
	add("acked", c.Acked, f.Reads)
	add("filtered out", c.Filtered, false)
	add("held", c.Held, false)
	add("handed back", c.Nacked, false)
	if f.Windows {
		add("late", c.Late, false)
	}
	add("moved to another window", c.Moved, false)
	add("failed", c.Failed, false)
	add("dead-lettered", c.DeadLettered, false)
	add("dropped", c.Dropped, false)
	add("restarts", c.Restarts, false)
	return counts
}
