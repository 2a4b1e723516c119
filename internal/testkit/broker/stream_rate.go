package broker

import (
	"context"
	"time"
)

// ServiceStreamRate is the bytes a second that the service gives a stream.
const ServiceStreamRate = 10_000_000

// CapStreams limits each stream to so many bytes a second. Zero is no limit.
func (b *Broker) CapStreams(bytesPerSecond int) { b.streamRate.Store(int64(bytesPerSecond)) }

// pace waits for as long as the bytes just sent take at the capped rate.
func (ps *pullStream) pace(ctx context.Context, bytes int) {
	rate := ps.subscription.broker.streamRate.Load()
	if rate == 0 {
		return
	}
	// A stream makes up for a late timer, but saves up nothing while it is quiet.
	if earliest := time.Now().Add(-20 * time.Millisecond); ps.sendAt.Before(earliest) {
		ps.sendAt = earliest
	}
	ps.sendAt = ps.sendAt.Add(time.Duration(bytes) * time.Second / time.Duration(rate))
	select {
	case <-time.After(time.Until(ps.sendAt)):
	case <-ctx.Done():
	}
}
