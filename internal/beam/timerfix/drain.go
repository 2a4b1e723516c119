package timerfix

import (
	"context"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"github.com/googleapis/gax-go/v2"
)

// A drain on Flink fires no timer of processing time, and Beam's runner spins for
// ever waiting for one that is set. So each gets a stand-in: a timer at the end of
// event time, which only a drain reaches, and which then fires in its place.

// standInFamily is in checkpoints, so it must not change.
const standInFamily = "beampubsub.drain"

// AddStandIns gives a ParDo that has timers of processing time the family of
// their stand-ins, and reports whether it did. Its workers need [WithStandIns].
func AddStandIns(pardo *pipepb.ParDoPayload) bool {
	for _, family := range pardo.GetTimerFamilySpecs() {
		if family.GetTimeDomain() == pipepb.TimeDomain_PROCESSING_TIME {
			pardo.TimerFamilySpecs[standInFamily] = &pipepb.TimerFamilySpec{TimeDomain: pipepb.TimeDomain_EVENT_TIME, TimerFamilyCoderId: family.GetTimerFamilyCoderId()}
			return true
		}
	}
	return false
}

type standInsKey struct{}

// WithStandIns returns the context for a harness whose job has been through [AddStandIns].
func WithStandIns(ctx context.Context) context.Context {
	return context.WithValue(ctx, standInsKey{}, true)
}

// standInFor returns what to set or clear along with a timer of processing time.
func standInFor(timer timers.TimerMap) timers.TimerMap {
	return timers.TimerMap{
		Family: standInFamily, Tag: timer.Family + afterFamily + timer.Tag, Clear: timer.Clear,
		FireTimestamp: mtime.EndOfGlobalWindowTime, HoldTimestamp: min(timer.HoldTimestamp, mtime.EndOfGlobalWindowTime),
	}
}

// resolveStandIn is called when a timer fires. If that is a timer of processing
// time or its stand-in, it clears the other of the two. It returns the timer as
// the DoFn knows it.
func (p *provider) resolveStandIn(timer timers.Context) timers.Context {
	switch {
	case timer.Family == standInFamily:
		timer.Family, timer.Tag, _ = strings.Cut(timer.Tag, afterFamily)
		p.send(timers.TimerMap{Family: timer.Family, Tag: timer.Tag, Clear: true})
		p.drained = timer
	case p.hasStandIn(timer.Family):
		p.send(standInFor(timers.TimerMap{Family: timer.Family, Tag: timer.Tag, Clear: true}))
	}
	return timer
}

// paceRepeat sleeps until a timer is due, if that timer sets itself again
// during a drain. Otherwise it would fire as fast as bundles run. Dropping it
// instead could lose what it has yet to write.
func (p *provider) paceRepeat(timer timers.TimerMap) {
	if !timer.Clear && p.drained == (timers.Context{Family: timer.Family, Tag: timer.Tag}) {
		_ = gax.Sleep(p.ctx, time.Until(timer.FireTimestamp.ToTime())) // If the worker ends, so does the bundle.
	}
}

func (p *provider) hasStandIn(family string) bool {
	return p.families.byClock(family) && p.ctx.Value(standInsKey{}) != nil
}
