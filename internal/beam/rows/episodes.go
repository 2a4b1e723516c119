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

// An episode is the time in which one key of a step has timers set. When it
// ends, the step has put out all that it made of the episode's elements. The
// progress record notes those elements, and after a restart the step does not
// get them again. Dropping the step's output instead would lose data, if the
// step grouped its elements in another way the second time.
type episode struct {
	timers map[timers.Context]pendingTimer
	// elements are in the order of their arrival. silent counts those at the end
	// that have come since the step's last output.
	elements []element
	silent   int
	// done is a time that the mark must pass for the episode's output to be written.
	done mtime.Time
	// departed says that the episode has put out something that no earlier run
	// did. sharesTimers says that some element may be waiting for a timer that it
	// did not set itself.
	departed, sharesTimers bool
}

type pendingTimer struct {
	// bound is a time that the step's watermark cannot pass before the timer
	// fires.
	bound   mtime.Time
	setters []element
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

// episodes has the open episodes of one step on a worker, by key and window. An
// episode needs no lock, since only one bundle at a time has its key.
type episodes struct{ byOwner sync.Map }

// Calls follows the calls of one step with timers in one bundle. A nil one does nothing.
type Calls struct {
	*Notes
	episodes *episodes
	encoder  beam.ElementEncoder
	encoded  bytes.Buffer

	// These describe the current call. bound is a time that the step's watermark
	// has not passed.
	owner            owner
	episode          *episode
	bound            mtime.Time
	putOut, setTimer bool
	origins          *origins
	// These describe the current call if it is for a timer.
	forTimer bool
	fired    timers.Context
	setters  []element
}

// CallsOf returns the Calls of the DoFn with timers that was given ctx, or nil
// if no recorded read reaches that DoFn.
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

// CallsBefore returns, to a later step of the bundle, the Calls of the step
// with state. A bundle has at most one such step, since it always begins its
// stage.
func CallsBefore(ctx context.Context) *Calls { return worker.Local[Calls](worker.BundleOf(ctx), "") }

func (c *Calls) begin(key any, w typex.Window) {
	if c.encoded.Reset(); c.encoder == nil {
		c.encoder = beam.NewElementEncoder(reflect.TypeOf(key))
	}
	_ = c.encoder.Encode(key, &c.encoded) // Beam has just decoded the key, so it can be encoded.
	c.owner, c.putOut, c.setTimer, c.origins = owner{c.encoded.String(), w}, false, false, nil
	if known, ok := c.episodes.byOwner.Load(c.owner); ok {
		c.episode = known.(*episode)
	} else {
		c.episode = &episode{timers: map[timers.Context]pendingTimer{}, done: mtime.MinTimestamp}
	}
}

// BeginElement comes before a call for an element. It returns false if the
// record says that the step has finished with the element, and the call is to
// be skipped. Otherwise End must follow.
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
	e := c.episode
	e.elements = c.with(e.elements, element{id, c.bound, stamp.Flags&OfMessage != 0 && stamp.Detail != 0})
	e.silent = min(e.silent+1, len(e.elements))
	return true
}

// with appends latest to elements, and drops the leading ones whose messages
// can no longer come again. Otherwise the list would grow without end for a key
// that always has a timer set.
func (c *Calls) with(elements []element, latest element) []element {
	acked := slices.IndexFunc(elements, func(old element) bool { return c.until(old.at) >= latest.at })
	return append(elements[max(acked, 0):], latest)
}

// BeginTimer comes before a call for a timer, whose output time is at. End must
// follow.
func (c *Calls) BeginTimer(key any, w typex.Window, at mtime.Time, timer timers.Context) {
	if c == nil {
		return
	}
	c.begin(key, w)
	c.bound, c.forTimer, c.fired, c.setters = at, true, timer, nil
	if pending, known := c.episode.timers[timer]; known {
		c.bound, c.setters = pending.bound, pending.setters
	}
	delete(c.episode.timers, timer)
}

// Set notes a timer that the current call sets or clears.
func (c *Calls) Set(timer timers.TimerMap) {
	if c == nil {
		return
	}
	// A pending timer holds the watermark, even while it is being set anew.
	e, name := c.episode, timers.Context{Family: timer.Family, Tag: timer.Tag}
	for _, pending := range e.timers {
		c.bound = min(c.bound, pending.bound)
	}
	if e.sharesTimers = e.sharesTimers || timer.Clear || c.forTimer; timer.Clear {
		delete(e.timers, name)
		return
	}
	pending := pendingTimer{bound: max(c.bound, timer.HoldTimestamp)}
	if c.setTimer = true; !e.sharesTimers {
		pending.setters = c.with(e.timers[name].setters, e.elements[len(e.elements)-1])
	}
	e.timers[name] = pending
}

// Stamp returns the stamp of something that the step has put out, given the one that Beam gave it.
func (c *Calls) Stamp(given Stamp) Stamp {
	if c.putOut = true; c.episode != nil && c.forTimer {
		return Stamp{Taken: c.bound, Flags: OfMessage}
	}
	return given
}

// Due notes that the call's latest output is written once the mark passes a time.
func (c *Calls) Due(at mtime.Time) {
	if c.episode != nil {
		c.episode.done = max(c.episode.done, at)
	}
}

// End follows a call. If that ends the episode, its elements are noted as
// finished. emptied says that the step is known to keep nothing back when it
// puts something out, so that any output ends the episode.
func (c *Calls) End(emptied bool) {
	if c == nil {
		return
	}
	e := c.episode
	if c.episode = nil; c.origins != nil {
		e.silent = 0
	}
	e.sharesTimers = e.sharesTimers || !c.forTimer && !c.setTimer
	over := emptied && c.putOut
	if len(e.timers) > 0 {
		c.episodes.byOwner.Store(c.owner, e)
	} else if _, hadTimers := c.episodes.byOwner.LoadAndDelete(c.owner); hadTimers {
		over = true // Not for a key that had no timers: later elements may need the state that this one left.
	}
	if !over {
		return
	}
	for _, element := range e.elements {
		if element.unique { // Done is at least the call's bound, since the DoFn itself may have written in this call.
			c.notes[element.key] = progress.StateNote{Done: RoundUp(max(e.done, c.bound)), Until: c.until(element.at)}
		}
	}
	e.elements, e.silent, e.done, e.departed = nil, 0, mtime.MinTimestamp, false
}
