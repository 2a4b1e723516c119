package subscriber

import (
	"context"
	"errors"
	"io"
	"log"
	"log/slog"
	"testing"
	"time"
)

func TestAWrongNameLeavesNoFailureForClose(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.must(r.broker.DeleteSubscription(r.name))
		_, _ = r.Take()
		r.pass(time.Minute)
		if err := r.close(time.Second); err != nil {
			t.Errorf("Close gave %v", err)
		}
		if _, err := r.Take(); err == nil || errors.Is(err, ErrStopped) {
			t.Errorf("the subscriber had not failed: %v", err)
		}
	})
}

// blockedLog takes no line until it is closed.
type blockedLog struct {
	slog.Handler
	unblock chan struct{}
}

func (blockedLog) Enabled(context.Context, slog.Level) bool { return true }

func (b blockedLog) Handle(context.Context, slog.Record) error {
	<-b.unblock
	return nil
}

func TestABlockedLogDoesNotStallTheLeases(t *testing.T) {
	// This undoes what SetDefault does to package log, too.
	defer func(logger *slog.Logger, out io.Writer, flags int) {
		slog.SetDefault(logger)
		log.SetOutput(out)
		log.SetFlags(flags)
	}(slog.Default(), log.Writer(), log.Flags())
	withRig(t, Config{ParkAfter: 5 * time.Second}, nil, func(r *rig) {
		blocked := blockedLog{slog.DiscardHandler, make(chan struct{})}
		defer close(blocked.unblock)
		slog.SetDefault(slog.New(blocked))
		r.publish(3)
		r.takeAll()
		r.pass(time.Minute) // The subscriber parks, and logs that.
		if stats := r.broker.Stats(r.name); stats.Expired != 0 || stats.Outstanding != 3 {
			t.Errorf("%+v", stats)
		}
	})
}
