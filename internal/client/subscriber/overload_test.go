package subscriber

import (
	"testing"
	"time"
)

func TestManyLapsedLeasesAreExtendedLessOften(t *testing.T) {
	const messages = 30 * copiesPerSecond
	withRig(t, Config{LongestExtension: shortestLease, MaxMessages: messages}, nil, func(r *rig) {
		for range messages / 1000 {
			r.publish(1000)
		}
		_, first := r.holdFor(2*time.Second, nil)
		r.broker.ExpireLeases("")
		_, again := r.holdFor(6*time.Second, nil)
		r.want(first == messages && again == 0 && r.stats().Redelivered == messages, "all held, and a copy of each")
		before := r.stats().Extended
		r.holdFor(10*time.Second, nil)
		r.want(r.stats().Extended == before && r.stats().Redelivered == messages, "the leases kept with no further extension")
		r.want(r.LongestHidden() == shortestLease, "the wait at a start unchanged")
	})
}
