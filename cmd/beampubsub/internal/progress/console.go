package progress

import (
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

const (
	redrawEvery = 500 * time.Millisecond
	eraseLine   = "\r\x1b[K"
)

// A Console writes whole lines to an output, above the live line if one shows.
// It never makes a writer wait for the output.
type Console struct {
	backlog backlog

	mu   sync.Mutex
	live string
}

// NewConsole returns a Console on out.
func NewConsole(out io.Writer) *Console { return &Console{backlog: backlog{out: out}} }

// Write writes lines, which end with a newline.
func (c *Console) Write(lines []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.live == "" {
		c.backlog.add(string(lines))
	} else {
		c.backlog.add(eraseLine + string(lines) + c.live)
	}
	return len(lines), nil
}

// Flush waits until all has been written, but no longer than limit.
func (c *Console) Flush(limit time.Duration) { c.backlog.flush(limit) }

// Show keeps the process's counts on the last line until hide is called. It
// does nothing unless the output is a terminal that can redraw.
func (c *Console) Show(f Figures) (hide func()) {
	terminal, ok := c.backlog.out.(*os.File)
	if !ok || !IsTerminal(terminal) || os.Getenv("TERM") == "dumb" {
		return func() {}
	}
	hidden := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		defer c.draw("")
		tick := time.Tick(redrawEvery)
		for earlier := metrics.Totals(); ; {
			select {
			case <-hidden:
				return
			case <-tick:
			}
			counts := metrics.Totals()
			line := f.live(counts, earlier, redrawEvery)
			// A line that wraps cannot be erased.
			if width, _, err := term.GetSize(int(terminal.Fd())); err == nil && width > 0 {
				line = line[:min(len(line), width-1)]
			}
			c.draw(line)
			earlier = counts
		}
	})
	return func() {
		close(hidden)
		drawing.Wait()
	}
}

func (c *Console) draw(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if line != c.live {
		c.live = line
		c.backlog.add(eraseLine + line)
	}
}

// IsTerminal reports whether out is a terminal.
func IsTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
