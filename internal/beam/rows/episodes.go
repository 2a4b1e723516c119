package rows

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/timers"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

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
	timers map[timers.Context]mtime.Time
	// elements end with the silent ones, which have come since its last output.
	elements []element
	silent   int
	// done is a time that the mark must pass for the episode's output to be written.
	done mtime.Time
}

type element struct {
	key progress.Key
	at  mtime.Time
	// unique says that no element of another message has the key.
	unique bool
}

type owner struct {
	key    string
	window typex.Window
}

// episodes are those of one step on a worker. Only one bundle at a time has a key.
type episodes struct{ byOwner sync.Map }

// Calls follows the calls of one step with timers in one bundle. A nil one does nothing.
type Calls struct {
	*Notes
	episodes *episodes
	encoder  beam.ElementEncoder
	encoded  bytes.Buffer

	// Of the current call. bound is a time that the step's watermark has not passed.
	owner            owner
	episode          *episode
	bound            mtime.Time
	forTimer, putOut bool
}

// CallsOf is for a DoFn with timers. It returns nil unless a recorded read reaches that.
func CallsOf(ctx context.Context) *Calls {
	id := metrics.GetTransformID(ctx)
	if t := TableOf(ctx); t == nil || len(t.Steps[id].Reads) == 0 {
		return nil
	}
	c := CallsBefore(ctx)
	if c.Notes == nil {
		c.Notes, c.episodes = NotesOf(ctx, id), worker.Shared[episodes](worker.BundleOf(ctx), id)
	}
	return c
}

// CallsBefore is for a step that is fused behind one with state, which always begins its stage.
func CallsBefore(ctx context.Context) *Calls { return worker.Local[Calls](worker.BundleOf(ctx), "") }

func (c *Calls) begin(key any, w typex.Window) {
	if c.encoded.Reset(); c.encoder == nil {
		c.encoder = beam.NewElementEncoder(reflect.TypeOf(key))
	}
	_ = c.encoder.Encode(key, &c.encoded) // It has just been decoded.
	c.owner, c.putOut = owner{c.encoded.String(), w}, false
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
	id := c.keyOf(c.encoded.Bytes(), at, stamp.Detail, int64(stamp.Taken), int64(w.MaxTimestamp()))
	if _, state := c.read.Look(id); state == progress.Written {
		c.episode = nil
		return false
	}
	delete(c.notes, id) // One message can give several elements.
	// A key whose timers never end keeps only those whose messages can still come again.
	e := c.episode
	if acked := slices.IndexFunc(e.elements, func(old element) bool { return c.until(old.at) >= c.bound }); acked > 0 {
		e.elements = e.elements[acked:]
	}
	e.elements = append(e.elements, element{id, c.bound, stamp.Flags&OfMessage != 0 && stamp.Detail != 0})
	e.silent = min(e.silent+1, len(e.elements))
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

// Output returns the stamp of something that the step has put out at a time, given
// the one that Beam gave it, and keys for what it can have been made of.
func (c *Calls) Output(n *Notes, at mtime.Time, given Stamp) (_ Stamp, origins []progress.Key) {
	e := c.episode
	if e == nil { // The step has no timers, or its bundle is ending.
		return given, []progress.Key{n.keyOf(nil, at, given.Detail, int64(given.Taken))}
	}
	for _, silent := range e.elements[len(e.elements)-e.silent:] {
		origins = append(origins, n.keyOf(nil, at, int64(silent.key.Hash), silent.key.Time))
	}
	if c.putOut = true; e.silent == 0 {
		origins = append(origins, n.keyOf([]byte(c.owner.key), at))
	}
	if c.forTimer {
		return Stamp{Taken: c.bound, Flags: OfMessage}, origins
	}
	return given, origins
}

// Due notes that the call's latest output is written once the mark passes a time.
func (c *Calls) Due(at mtime.Time) {
	if c.episode != nil {
		c.episode.done = max(c.episode.done, at)
	}
}

// End follows a call. emptied says that the step is known to keep nothing back when it puts something out.
func (c *Calls) End(emptied bool) {
	if c == nil {
		return
	}
	e := c.episode
	if c.episode = nil; c.putOut {
		e.silent = 0
	}
	over := emptied && c.putOut
	if len(e.timers) > 0 {
		c.episodes.byOwner.Store(c.owner, e)
	} else if _, hadTimers := c.episodes.byOwner.LoadAndDelete(c.owner); hadTimers {
		over = true // An element that met no timer may have left state that later ones need.
	}
	if !over {
		return
	}
	for _, element := range e.elements {
		if element.unique { // The DoFn may have written by itself, in this very call.
			c.notes[element.key] = progress.StateNote{Done: RoundUp(max(e.done, c.bound)), Until: c.until(element.at)}
		}
	}
	e.elements, e.done = nil, mtime.MinTimestamp
}
