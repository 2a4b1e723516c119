package accumulator

import (
	"context"
	"slices"
	"time"
)

// messageOverhead stands for the bookkeeping of a message, so that tiny ones
// are bounded too.
const messageOverhead = 128

// budget is the bytes in use, and the line for more.
type budget struct {
	used     int
	reported int // What the gauge holds of used.
	blocked  []*Bundle
}

func (a *Accumulator) costOf(size int) int {
	return min(size+messageOverhead, a.config.Budget)
}

// awaitRoom returns when b may take cost from the budget, which is never before
// those who asked earlier. It says when it began to block, if it did.
func (a *Accumulator) awaitRoom(ctx context.Context, b *Bundle, topic string, cost int) (blockedAt time.Time, err error) {
	if err := a.refusal(b); err != nil || len(a.budget.blocked) == 0 && a.hasRoom(cost) {
		return time.Time{}, err
	}

	blockedAt = time.Now()
	timeout := time.NewTimer(a.config.DeliveryTimeout)
	a.budget.blocked = append(a.budget.blocked, b)
	defer func() {
		timeout.Stop()
		a.metrics.BlockedSeconds.Add(time.Since(blockedAt).Seconds())
		a.budget.blocked = slices.DeleteFunc(a.budget.blocked, func(other *Bundle) bool { return other == b })
		a.wakeNextInLine()
	}()
	for {
		a.flush() // What lingers holds the room that is needed.
		a.reportBudget()
		b.sleep(ctx, timeout.C)
		if err := a.refusal(b); err != nil {
			return blockedAt, err
		}
		switch {
		case ctx.Err() != nil:
			b.fail(ctx.Err())
			return blockedAt, b.tell()
		// A batch of b's own is due by now, and its expiry has the cause.
		case time.Since(blockedAt) >= a.config.DeliveryTimeout && b.batches == 0:
			a.abandon(b, a.config.Expired(topic, nil))
			a.dispatch()
			return blockedAt, b.tell()
		case a.budget.blocked[0] == b && a.hasRoom(cost):
			return blockedAt, nil
		}
	}
}

// refusal says why b may append no more, if so.
func (a *Accumulator) refusal(b *Bundle) error {
	if a.closed || b.ended {
		b.fail(ErrClosed)
	}
	return b.tell()
}

func (a *Accumulator) hasRoom(cost int) bool { return a.budget.used+cost <= a.config.Budget }

func (a *Accumulator) returnToBudget(cost int) {
	a.budget.used -= cost
	a.reportBudget()
	a.wakeNextInLine()
}

func (a *Accumulator) wakeNextInLine() {
	if len(a.budget.blocked) > 0 {
		a.budget.blocked[0].signal()
	}
}

// reportBudget is called once a batch, which spares each append an atomic.
func (a *Accumulator) reportBudget() {
	a.metrics.BudgetUsed.Add(float64(a.budget.used - a.budget.reported))
	a.budget.reported = a.budget.used
}
