package progress

import (
	"io"
	"log/slog"
	"sync"
	"time"
)

// maxBacklog bytes may wait for an output that is blocked.
const maxBacklog = 4 << 20

// backlog writes to an output from a goroutine of its own, so that no writer
// waits for it. When it is full it drops whole writes, and says so afterwards.
type backlog struct {
	out io.Writer

	mu      sync.Mutex
	waiting []byte
	dropped int
	// emptied is nil while no goroutine is writing, and is closed when that one ends.
	emptied chan struct{}
}

func (b *backlog) add(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.waiting) >= maxBacklog {
		b.dropped++
		return
	}
	b.waiting = append(b.waiting, text...)
	if b.emptied == nil {
		b.emptied = make(chan struct{})
		go b.drain()
	}
}

func (b *backlog) drain() {
	for {
		text, dropped := b.take()
		if text == nil {
			return
		}
		if dropped > 0 {
			slog.Warn("standard error was blocked, and lines were dropped", "lines", dropped)
		}
		_, _ = b.out.Write(text) // There is nowhere to report this failure.
	}
}

func (b *backlog) take() (text []byte, dropped int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	text, dropped, b.waiting, b.dropped = b.waiting, b.dropped, nil, 0
	if text == nil {
		close(b.emptied)
		b.emptied = nil
	}
	return text, dropped
}

func (b *backlog) flush(limit time.Duration) {
	b.mu.Lock()
	emptied := b.emptied
	b.mu.Unlock()
	if emptied != nil {
		select {
		case <-emptied:
		case <-time.After(limit):
		}
	}
}
