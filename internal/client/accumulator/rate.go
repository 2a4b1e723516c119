package accumulator

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

const (
	// burst is how much of its rate an accumulator may catch up at once. It
	// covers a timer that fires late.
	burst = 10 * time.Millisecond

	// longWait is the shortest wait for the rate that a stop cuts short.
	longWait = time.Second
)

func newPacer(perSecond float64) *rate.Limiter {
	if perSecond <= 0 {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(1+perSecond*burst.Seconds(), 1e9)))
}

// awaitRate returns when the rate allows one more message, or b has failed. The
// message is in no batch yet, so no timeout runs for it.
//
// At a very low rate one wait could outlast a stop's budget, so a stop lets one
// message of the bundle go early. One is enough, since a source emits no more
// once it is stopping.
func (b *Group) awaitRate(ctx context.Context) {
	wait := b.a.pacer.Reserve().Delay()
	if wait == 0 {
		return
	}
	var stopping <-chan struct{}
	if wait > longWait {
		stopping = b.wants.Stopping
	}
	over := time.Now().Add(wait)
	due := time.NewTimer(wait)
	defer due.Stop()
	for time.Now().Before(over) && b.err == nil && !b.a.closed {
		if b.sleep(ctx, due.C, stopping) {
			b.wants.Stopping = nil
			return
		}
		if ctx.Err() != nil {
			b.fail(ctx.Err())
		}
	}
}
