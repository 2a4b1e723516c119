// Package progress tells how far a command has come: in a line that a terminal
// redraws while it runs, and in a summary at its end.
package progress

import (
	"fmt"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Figures says which counts a command reports even when they are zero.
type Figures struct {
	Reads, Publishes bool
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
	add := func(name string, value int64, always bool) {
		if always || value != 0 {
			parts = append(parts, fmt.Sprintf("%s %d", name, value))
		}
	}
	add("received", c.Received, f.Reads)
	add("published", c.Published-c.DeadLettered, f.Publishes) // Their records were published too.
	add("acked", c.Acked, f.Reads)
	add("held", c.Held, false)
	add("handed back", c.Nacked, false)
	add("failed", c.Failed, false)
	add("dead-lettered", c.DeadLettered, false)
	add("dropped", c.Dropped, false)
	add("restarts", c.Restarts, false)
	return strings.Join(parts, ", ")
}
