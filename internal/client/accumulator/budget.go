package accumulator

import (
	"context"
	"slices"
	"time"
)

// messageOverhead stands for the bookkeeping of a message, so that tiny ones
// are bounded too.
const messageOverhead = 128

// budget is the bytes in use, and the groups that wait for room.
type budget struct {
	used     int
	reported int // What the gauge holds of used.
	blocked  []*Group
}

func (a *Accumulator) costOf(size int) int {
	return min(size+messageOverhead, a.config.Budget)
}

// awaitRoom returns when b may take cost from the budget. Groups get room in
// the order in which they asked. blockedAt is when b began to wait, or zero if
// it did not.
func (a *Accumulator) awaitRoom(ctx context.Context, b *Group, topic string, cost int) (blockedAt moment, err error) {
	if err := a.refusal(b); err != nil || len(a.budget.blocked) == 0 && a.hasRoom(cost) {
		return moment{}, err
	}

	blockedAt = a.now()
	timeout := time.NewTimer(a.config.DeliveryTimeout)
	a.budget.blocked = append(a.budget.blocked, b)
	defer func() {
		timeout.Stop()
		a.metrics.BlockedSeconds.Add(time.Since(blockedAt.at).Seconds())
		a.budget.blocked = slices.DeleteFunc(a.budget.blocked, func(other *Group) bool { return other == b })
		a.wakeNextInLine()
	}()
	for {
		a.flush() // Lingering batches hold the room that is needed.
		a.reportBudget()
		b.sleep(ctx, timeout.C, nil)
		if err := a.refusal(b); err != nil {
			return blockedAt, err
		}
		left := a.config.DeliveryTimeout - a.waited(blockedAt)
		switch {
		case ctx.Err() != nil:
			b.fail(ctx.Err())
			return blockedAt, b.tell()
		// If b has batches, one is due by now: leave the failure to its expiry,
		// which knows the cause.
		case left <= 0 && b.batches == 0:
			a.abandon(b, a.config.Expired(topic, nil))
			a.dispatch()
			return blockedAt, b.tell()
		case a.budget.blocked[0] == b && a.hasRoom(cost):
			return blockedAt, nil
		case left > 0:
			timeout.Reset(left)
		}
	}
}

// refusal says why b may append no more, if so.
func (a *Accumulator) refusal(b *Group) error {
	if a.closed || b.ended {
		b.fail(ErrClosed)
	}
	return b.tell()
}

func (a *Accumulator) hasRoom(cost int) bool {
	return a.budget.used == 0 || a.budget.used+cost <= a.allowance.bytes
}

// fitToLink sizes the allowance by the call that has just delivered b.
func (a *Accumulator) fitToLink(b *batch) {
	before := a.allowance.bytes
	a.allowance.arrive(b.departure)
	if change := a.allowance.bytes - before; change != 0 && !a.closed {
		a.metrics.Allowance.Add(float64(change))
	}
}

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

// reportBudget updates the gauge. It is called once a batch, which spares each
// append an atomic operation.
func (a *Accumulator) reportBudget() {
	a.metrics.BudgetUsed.Add(float64(a.budget.used - a.budget.reported))
	a.budget.reported = a.budget.used
}
