package accumulator

import "time"

const (
	// targetLatency is how long a call should take at most. It is far above a
	// healthy call's time, and lets a stop publish all that is waiting.
	targetLatency = 2 * time.Second

	leastAllowance = 32 << 10
	firstAllowance = 1 << 20
)

// allowance is the part of the budget that may be used: as much as the link has
// been seen to carry within the target latency. Further messages wait in the
// pipeline, where no timeout runs for them and a stop can hand them back.
//
// It doubles with each round of quick calls, and a slow call cuts it to what
// the link carried meanwhile.
type allowance struct {
	bytes       int
	least, most int
	maxTarget   time.Duration

	delivered int // The cost of all batches that were accepted.
	// base is the latency that sending less cannot shorten. Without it a service
	// that is slow to answer would be taken for a narrow link.
	base time.Duration
}

// departure is what an allowance needs to know of the start of a call.
type departure struct {
	at        time.Time
	cost      int
	delivered int
	minimal   bool // The allowance could not have let less be in flight.
}

func newAllowance(c Config) allowance {
	fullBatch := c.BatchBytes + c.BatchMessages*messageOverhead
	return allowance{
		bytes: min(max(firstAllowance, fullBatch), c.Budget),
		least: min(leastAllowance, c.Budget), most: c.Budget,
		maxTarget: c.DeliveryTimeout / 4,
	}
}

func (w *allowance) depart(b *batch) departure {
	alone := len(b.entries) == 1 && b.cost >= w.bytes
	return departure{time.Now(), b.cost, w.delivered, alone || w.bytes == w.least}
}

// arrive resizes the allowance after a call that was accepted.
func (w *allowance) arrive(d departure) {
	w.delivered += d.cost
	latency := max(time.Since(d.at), time.Microsecond)
	if d.minimal || latency < w.base {
		w.base = latency
	}
	target := min(max(targetLatency, 2*w.base), w.maxTarget)
	carried := w.most
	if bytes := float64(w.delivered-d.delivered) * target.Seconds() / latency.Seconds(); bytes < float64(w.most) {
		carried = int(bytes)
	}
	switch {
	case latency > target:
		w.bytes = max(min(w.bytes, carried), w.least)
	case carried > w.bytes:
		w.bytes += min(d.cost, carried-w.bytes)
	}
}
