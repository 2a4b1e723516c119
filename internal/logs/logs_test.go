package logs

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// gated is a handler that takes nothing until it is opened.
type gated struct {
	slog.Handler
	open chan struct{}
}

func (g gated) Handle(ctx context.Context, r slog.Record) error {
	<-g.open
	return g.Handler.Handle(ctx, r)
}

func TestABlockedLoggerCostsOneWaitAndBoundedMemory(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		open := make(chan struct{})
		slog.SetDefault(slog.New(gated{slog.NewTextHandler(&out, nil), open}))
		began := time.Now()
		for range maxOverdue + 7 {
			Warn("early")
		}
		if waited := time.Since(began); waited != patience {
			t.Errorf("the callers waited %v", waited)
		}

		close(open)
		synctest.Wait()
		Warn("late", "key", "value")
		if log := out.String(); strings.Count(log, "early") != maxOverdue || !strings.Contains(log, "lines=7\n") || !strings.HasSuffix(log, "msg=late key=value\n") {
			t.Errorf("the log ends with %s", log[max(0, len(log)-300):])
		}
	})
}
