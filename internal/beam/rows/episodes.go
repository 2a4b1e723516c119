package rows

import (
	"bytes"
	"context"
	"encoding/binary"
	"reflect"
	"slices"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// An episode is the time in which one key of a step has timers set. When it ends, the
// step has put out all that it made of the episode's elements. The record notes
// those, and after a restart they are kept from the step. To drop the step's output
// instead would lose data, wherever the step groups its elements in another way
// the second time.
type episode struct {
	// timers has, for each, a time that the step's watermark cannot pass before it fires.
	timers   map[timers.Context]mtime.Time
	elements []element
	// done is a time that the mark must pass for the episode's output to be written.
	done mtime.Time
}

type element struct {
	key progress.Key
	at  mtime.Time
}

type owner struct {
	key    string
	window typex.Window
}

// episodes are those of one step on a worker. Only one bundle at a time has a key.
type episodes struct{ byOwner sync.Map }

// Calls follows the calls of one step with timers in one bundle. A nil one does nothing.
type Calls struct {
	Step
	read     *progress.Read
	episodes *episodes
	seed     uint64
	encoder  beam.ElementEncoder
	encoded  bytes.Buffer
	// finished has the elements of the episodes that have ended, until the bundle has.
	finished map[progress.Key]finish

	// Of the current call. bound is a time that the step's watermark has not passed.
	owner    owner
	episode  *episode
	bound    mtime.Time
	forTimer bool
}

type finish struct{ done, until mtime.Time }

// CallsOf is for a DoFn with timers. It returns nil unless a recorded read reaches that.
func CallsOf(ctx context.Context) *Calls {
	t := TableOf(ctx)
	if t == nil {
		return nil
	}
	id, b := metrics.GetTransformID(ctx), worker.BundleOf(ctx)
	step, c := t.Steps[id], worker.Local[Calls](b, "")
	if len(step.Reads) == 0 {
		return nil
	}
	if c.read == nil {
		*c = Calls{Step: step, read: t.Record.Read(step.Reads[0]), episodes: worker.Shared[episodes](b, id), seed: xxhash.Sum64String(step.Name), finished: map[progress.Key]finish{}}
		b.OnEnd(c.endBundle)
	}
	return c
}

// CallsBefore is for a step that is fused behind one with timers, which always begins its stage.
func CallsBefore(ctx context.Context) *Calls { return worker.Local[Calls](worker.BundleOf(ctx), "") }

func (c *Calls) begin(key any, w typex.Window) {
	if c.encoded.Reset(); c.encoder == nil {
		c.encoder = beam.NewElementEncoder(reflect.TypeOf(key))
	}
	_ = c.encoder.Encode(key, &c.encoded) // It has just been decoded.
	c.owner = owner{c.encoded.String(), w}
	if known, ok := c.episodes.byOwner.Load(c.owner); ok {
		c.episode = known.(*episode)
	} else {
		c.episode = &episode{timers: map[timers.Context]mtime.Time{}, done: mtime.MinTimestamp}
	}
}

// BeginElement reports whether the DoFn is to get the element. If so, End must follow.
func (c *Calls) BeginElement(key any, w typex.Window, at mtime.Time, pane typex.PaneInfo) (wanted bool) {
	if c == nil {
		return true
	}
	c.begin(key, w)
	stamp, _ := StampOf(pane)
	c.bound, c.forTimer = max(at, stamp.Taken), false
	if stamp.Flags&OfMessage == 0 || stamp.Detail == 0 {
		return true // Nothing tells it from another.
	}
	name := c.encoded.Bytes()
	for _, n := range []int64{stamp.Detail, int64(stamp.Taken), int64(w.MaxTimestamp())} {
		name = binary.AppendVarint(name, n)
	}
	id := progress.Key{Hash: c.seed ^ xxhash.Sum64(name), Time: int64(at)}
	if _, state := c.read.Look(id); state == progress.Written {
		return false
	}
	delete(c.finished, id) // One message can give several elements.
	// A key whose timers never end keeps only those whose messages can still come again.
	e := c.episode
	if acked := slices.IndexFunc(e.elements, func(old element) bool { return old.at+2*c.Keeps >= c.bound }); acked > 0 {
		e.elements = e.elements[acked:]
	}
	e.elements = append(e.elements, element{id, c.bound})
	return true
}

// BeginTimer is for a timer that fires with an output time. End must follow.
func (c *Calls) BeginTimer(key any, w typex.Window, at mtime.Time, timer timers.Context) {
	if c == nil {
		return
	}
	c.begin(key, w)
	c.bound, c.forTimer = at, true
	if bound, known := c.episode.timers[timer]; known {
		c.bound = bound
	}
	delete(c.episode.timers, timer)
}

// Set is for each timer that the call sets or clears.
func (c *Calls) Set(timer timers.TimerMap) {
	if c == nil {
		return
	}
	// A timer that is set holds the watermark, even as it is set anew.
	for _, bound := range c.episode.timers {
		c.bound = min(c.bound, bound)
	}
	if name := (timers.Context{Family: timer.Family, Tag: timer.Tag}); timer.Clear {
		delete(c.episode.timers, name)
	} else {
		c.episode.timers[name] = max(c.bound, timer.HoldTimestamp)
	}
}

// Pane returns the pane for the call's output, given the one that Beam gave it, which for a timer is empty.
func (c *Calls) Pane(pane typex.PaneInfo) typex.PaneInfo {
	if c.forTimer {
		return Stamp{Taken: c.bound, Flags: OfMessage}.Pane(typex.PaneOnTime)
	}
	return pane
}

// Output notes that the call has put out something that is written once the mark passes due.
func (c *Calls) Output(due mtime.Time) {
	if c.episode != nil { // FinishBundle has none.
		c.episode.done = max(c.episode.done, due)
	}
}

// End follows a call.
func (c *Calls) End() {
	if c == nil {
		return
	}
	e := c.episode
	if c.episode, c.forTimer = nil, false; len(e.timers) > 0 {
		c.episodes.byOwner.Store(c.owner, e)
		return
	}
	// An element that met no timer may have left state that later ones need.
	if _, hadTimers := c.episodes.byOwner.LoadAndDelete(c.owner); !hadTimers {
		return
	}
	for _, element := range e.elements {
		// The DoFn may have written by itself, in this very call.
		c.finished[element.key] = finish{RoundUp(max(e.done, c.bound)), RoundUp(element.at + 2*c.Keeps)}
	}
}

func (c *Calls) endBundle(succeeded bool) {
	byTimes := map[finish][]progress.Key{}
	for key, times := range c.finished {
		byTimes[times] = append(byTimes[times], key)
	}
	for times, keys := range byTimes {
		if succeeded {
			c.read.Finish(keys, times.done, times.until)
		}
	}
}

// dueGrain groups the acks that no window's end groups.
const dueGrain mtime.Time = 250

// RoundUp gives nearby times one due time.
func RoundUp(t mtime.Time) mtime.Time { return Frame{Grain: dueGrain}.Slice(t) }
