package subscriber

import "time"

// copiesPerSecond is how many redelivered messages earn an extension one more second.
const copiesPerSecond = 2500

// overloadExtension is the shortest extension while many held messages have come
// again. That happens when their extensions are more than the service or the
// network can take, and each copy adds an ack ID to extend, so at the same pace
// it would never end. It overrides LongestExtension.
func (c *copies) overloadExtension() time.Duration {
	return min((time.Duration(len(c.byOriginal)/copiesPerSecond) * time.Second).Truncate(shortestLease), longestLease)
}
