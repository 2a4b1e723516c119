package timerfix

import (
	"context"
	"maps"
	"strings"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/beam/rows"
)

// Before the SDK fires a timer, it fires those of the same key and domain that
// the bundle has changed and that sort earlier. It does so even for one that was
// cleared, and names each by the family of the timer that it came for. And Prism
// fires the clear of a processing-time timer as if it were a timer.
//
// OnTimer is told only a family, a tag and an output time. So a clear is known
// by its output time, and the tag carries the true family.
const (
	// clearedInBundle is the output time that a clear is given. It is not sent to the runner.
	clearedInBundle = mtime.MaxTimestamp - 1
	// clearedOnPrism is the output time with which Prism fires a clear.
	clearedOnPrism = mtime.ZeroTimestamp
	// afterFamily ends the family in a tag. Checkpoints hold such tags, so it must not change.
	afterFamily = "\x1f"
)

// families are the timer families of one DoFn.
type families struct {
	domains map[string]timers.TimeDomain
	// inDomain counts the families of each domain.
	inDomain map[timers.TimeDomain]int
	// ofEventTime is one of the DoFn's families of event time, if it has any.
	ofEventTime string
	batches     bool // The DoFn is Beam's GroupIntoBatches.
}

func familiesOf(doFn any) *families {
	f := &families{domains: map[string]timers.TimeDomain{}, inDomain: map[timers.TimeDomain]int{}}
	_, f.batches = Batches(doFn)
	fields, _ := (&graph.DoFn{Recv: doFn}).PipelineTimers()
	for _, field := range fields {
		maps.Copy(f.domains, field.Timers())
	}
	for family, domain := range f.domains {
		if f.inDomain[domain]++; domain == timers.EventTimeDomain {
			f.ofEventTime = family
		}
	}
	return f
}

func (f *families) byClock(family string) bool {
	return f.domains[family] == timers.ProcessingTimeDomain
}

// canBeMistaken reports whether the SDK may fire a timer of this family under
// another family's name, so that its tag must carry the family. Stand-ins
// always do. A DoFn's only family of event time has plain tags in checkpoints,
// so it is known by the lack of a family in the tag.
func (f *families) canBeMistaken(family string) bool {
	return family == standInFamily || f.inDomain[f.domains[family]] > 1
}

// fired returns the timer that was set, or false if what fires is a clear.
func (f *families) fired(timer timers.Context, at mtime.Time) (_ timers.Context, wasSet bool) {
	if family, tag, ok := strings.Cut(timer.Tag, afterFamily); ok && f.canBeMistaken(family) {
		timer = timers.Context{Family: family, Tag: tag}
	} else if timer.Family == standInFamily {
		timer.Family = f.ofEventTime
	}
	return timer, at != clearedInBundle && (at != clearedOnPrism || !f.byClock(timer.Family))
}

// A provider stands between one call of a DoFn and Beam's timers.
type provider struct {
	beams    timers.Provider
	families *families
	ctx      context.Context
	window   typex.Window
	calls    *rows.Calls
	late     *rows.LateTimers
	// drained is the timer that the call is for, if a drain has fired it early.
	drained timers.Context
}

// Set implements [timers.Provider].
func (p *provider) Set(timer timers.TimerMap) {
	if p.families.batches {
		timer = p.forBatch(timer)
	}
	if timer.HoldTimestamp = p.late.Hold(timer.HoldTimestamp); p.hasStandIn(timer.Family) {
		p.paceRepeat(timer)
		p.send(standInFor(timer))
	}
	p.calls.Set(timer)
	p.send(timer)
}

// send marks a timer so that [families.fired] knows it again, and gives it to Beam.
func (p *provider) send(timer timers.TimerMap) {
	switch {
	case timer.Clear:
		timer.HoldTimestamp = clearedInBundle
	case timer.HoldTimestamp == clearedOnPrism && p.families.byClock(timer.Family):
		timer.HoldTimestamp++
	}
	if p.families.canBeMistaken(timer.Family) {
		timer.Tag = timer.Family + afterFamily + timer.Tag
	}
	p.beams.Set(timer)
}
