// Package logs is how the library logs. It writes to slog's default logger, but
// does not wait for one that is blocked, as by a full pipe on standard error:
// leases, bundles and stops must go on whether or not anybody reads the log.
package logs

import (
	"context"
	"log/slog"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// patience is how long a caller waits for its line to be written. While one
	// line is overdue, no caller waits at all.
	patience = 200 * time.Millisecond
	// maxOverdue lines may wait for a blocked logger. Later ones are dropped.
	maxOverdue = 1000
)

var overdue, dropped atomic.Int64

// Debug is like [slog.Debug].
func Debug(message string, args ...any) { write(slog.LevelDebug, message, args) }

// Info is like [slog.Info].
func Info(message string, args ...any) { write(slog.LevelInfo, message, args) }

// Warn is like [slog.Warn].
func Warn(message string, args ...any) { write(slog.LevelWarn, message, args) }

// Error is like [slog.Error].
func Error(message string, args ...any) { write(slog.LevelError, message, args) }

func write(level slog.Level, message string, args []any) {
	ctx, handler := context.Background(), slog.Default().Handler()
	if !handler.Enabled(ctx, level) {
		return
	}
	waiting := overdue.Load()
	if waiting >= maxOverdue {
		dropped.Add(1)
		return
	}
	var caller [1]uintptr
	runtime.Callers(3, caller[:])
	record := slog.NewRecord(time.Now(), level, message, caller[0])
	record.Add(args...)

	written := make(chan struct{})
	go func() {
		defer close(written)
		if n := dropped.Swap(0); n > 0 {
			slog.Warn("the log was blocked, and lines were dropped", "lines", n)
		}
		_ = handler.Handle(ctx, record) // slog.Logger drops this error too.
	}()
	if waiting == 0 {
		select {
		case <-written:
			return
		case <-time.After(patience):
		}
	}
	overdue.Add(1)
	go func() {
		<-written
		overdue.Add(-1)
	}()
}
