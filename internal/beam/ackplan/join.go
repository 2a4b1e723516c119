package ackplan

import (
	"maps"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
)

// joinedWith returns r and the reads that share a step with it, directly or
// through others. Their watermarks meet, so they must be used in the same way.
func joinedWith(r *read, all []*read) []*read {
	joined := []*read{r}
	for i := 0; i < len(joined); i++ {
		for _, other := range all {
			shares := func(step *graph.MultiEdge) bool { return other.reached[step] }
			if !slices.Contains(joined, other) && slices.ContainsFunc(slices.Collect(maps.Keys(joined[i].reached)), shares) {
				joined = append(joined, other)
			}
		}
	}
	return joined
}

// waitsFor returns the keys of the other reads that reach every write of r's rows.
//
// An ack waits for a write's watermark, which is that of its slowest read. If r
// ran ahead of that read, a stop would find rows that are written and cannot be
// acked, and the next run would write them again.
func (g *Graph) waitsFor(r *read, joined []*read) (keys []string) {
	makesRows := func(step *graph.MultiEdge) bool { return r.reached[step] && (groups(step) || isStateful(step)) }
	writes := slices.DeleteFunc(g.awaited(r), func(write *graph.MultiEdge) bool { return g.first(g.before(write), makesRows) == nil })
	for _, other := range joined {
		misses := func(write *graph.MultiEdge) bool { return !other.reached[write] }
		if other != r && len(writes) > 0 && !slices.ContainsFunc(writes, misses) {
			keys = append(keys, other.Key)
		}
	}
	return keys
}
