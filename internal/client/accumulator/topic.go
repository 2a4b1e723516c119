package accumulator

import (
	"cmp"
	"slices"

	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Bounds on what is remembered of refusals.
const (
	maxRuns   = 1024
	maxTopics = 10_000
)

// topic is what the lanes of one topic share.
type topic struct {
	metrics *metrics.Sink
	lanes   int
	next    uint64 // The position of the next message.

	// runs are the runs of refused messages, by position and not by the time of
	// the reply. By time, scattered culprits would look like a run: halving finds
	// them all at once, and refusals come back sooner than successes.
	runs []run
}

// run is the positions from start up to but not including end.
type run struct{ start, end uint64 }

// MetricsOf returns the metrics of a message's topic, or if that is not a valid
// name, those of its publisher's own.
func MetricsOf(topic, own string) *metrics.Sink {
	if topic != own {
		if _, err := names.Topic("", topic); err == nil {
			return metrics.ForSink(topic)
		}
	}
	return metrics.ForSink(cmp.Or(own, NoTopic))
}

func (a *Accumulator) joinTopic(name string) *topic {
	t := a.topics[name]
	if t == nil {
		t = &topic{metrics: metrics.ForSink(name)}
		a.topics[name] = t
	}
	t.lanes++
	return t
}

// leaveTopic forgets a topic without lanes, unless its next message could
// lengthen a run.
func (a *Accumulator) leaveTopic(name string, t *topic) {
	if t.lanes--; t.lanes > 0 {
		return
	}
	if last := len(t.runs) - 1; last >= 0 && t.runs[last].end == t.next && len(a.topics) <= maxTopics {
		t.runs = []run{t.runs[last]}
	} else {
		delete(a.topics, name)
	}
}

// refused records a refusal, and returns the length of the run that it is in.
func (t *topic) refused(position uint64) int {
	from, _ := slices.BinarySearchFunc(t.runs, position, func(r run, p uint64) int { return cmp.Compare(r.start, p) })
	to, joined := from, run{position, position + 1}
	if from > 0 && t.runs[from-1].end == joined.start {
		from--
		joined.start = t.runs[from].start
	}
	if to < len(t.runs) && t.runs[to].start == joined.end {
		joined.end = t.runs[to].end
		to++
	}
	t.runs = slices.Replace(t.runs, from, to, joined)
	if len(t.runs) > maxRuns {
		t.runs = slices.Delete(t.runs, 0, 1)
	}
	return int(joined.end - joined.start)
}
