package accumulator

import (
	"context"
	"time"
)

// moment is when a timeout began to run.
type moment struct {
	at       time.Time
	carrying time.Duration // What Config.Carrying returned then.
}

func (a *Accumulator) now() moment { return moment{time.Now(), a.config.Carrying()} }

// waited is the time since m that counts toward a timeout.
func (a *Accumulator) waited(m moment) time.Duration {
	return time.Since(m.at) - (a.config.Carrying() - m.carrying)
}

// withTimeout is context.WithTimeout by the time that counts. When it runs out,
// the context's cause is context.DeadlineExceeded.
func (a *Accumulator) withTimeout(parent context.Context, timeout time.Duration) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancelCause(parent)
	began := a.now()
	first := time.AfterFunc(timeout, func() {
		for left := timeout - a.waited(began); left > 0 && ctx.Err() == nil; left = timeout - a.waited(began) {
			select {
			case <-time.After(left):
			case <-ctx.Done():
			}
		}
		end(context.DeadlineExceeded)
	})
	return ctx, func() {
		first.Stop()
		end(nil)
	}
}
