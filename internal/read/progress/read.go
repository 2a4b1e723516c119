package progress

import (
	"maps"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

const (
	// remembered is how long a written message is remembered after its ack. Only
	// time spent reading counts.
	remembered = 10 * time.Minute
	// rememberedInDoubt is the same for a message whose ack may be lost, which
	// can come again as late as the longest lease plus the longest backoff.
	rememberedInDoubt = 3 * remembered
	// These bound how many messages of each kind are remembered. The service
	// seldom repeats a message whose ack it has confirmed, and must repeat one
	// whose ack was lost.
	mostAcked, mostDoubted = 250_000, 2_500_000
)

// An Entry says where a message was put.
type Entry struct {
	// Taken is the watermark under which the message was read. Moved is the
	// timestamp that it was given, if that is not its own.
	Taken mtime.Time `json:"taken,omitempty"`
	Moved mtime.Time `json:"moved,omitempty"`
	// Hurried and Drops are the flags of its stamp.
	Hurried bool `json:"hurried,omitempty"`
	Drops   bool `json:"drops,omitempty"`
	// The message's rows are released from First to Due. If Provisional is set,
	// Due is put off once, when the mark reaches it: see [Read.Advance].
	First       mtime.Time `json:"first,omitempty"`
	Due         mtime.Time `json:"due,omitempty"`
	Provisional bool       `json:"provisional,omitempty"`
	// Written says that nothing is left to do for the message but its ack.
	Written bool `json:"written,omitempty"`
}

// State is what the record knows of a message that has come.
type State int

// The states.
const (
	Unknown  State = iota
	Expected       // An earlier run read it, but this run repeats no row, and may place it anew.
	Replay         // An earlier run read it, and it must be put in the same place.
	Held           // This run has it in a window.
	Written        // All its rows are written.
)

// Counted reports whether the message is in this run's windows, or in written rows.
func (s State) Counted() bool { return s == Held || s == Written }

// A cohort is messages with the same entry.
type cohort struct {
	Entry
	// Elements says that the keys stand for elements of a step with state, and
	// not for messages: see [StateNote], whose Done is kept in First. Carried
	// says that the run ended before this Output was written, so a later run's
	// mark does not prove it written.
	Elements bool `json:"elements,omitempty"`
	Output   bool `json:"output,omitempty"`
	Carried  bool `json:"carried,omitempty"`
	// Doubted says that the ack of one of the messages may have been lost.
	Doubted bool `json:"doubted,omitempty"`

	number uint32
	// keys may still list some that have moved on to a later cohort. size does
	// not count those.
	keys []Key
	size int
	ids  []Key
	// earlier says that an earlier run read the messages, and needed that the run
	// may have written a row with them.
	earlier, needed bool
}

// A Read is one read's share of a [Record], whose lock guards it.
type Read struct {
	record       *Record
	number, join int

	index       index
	firstCopies map[uint64]firstCopy
	cohorts     map[uint32]*cohort
	lastNumber  uint32
	// open are the cohorts whose acks are not all answered. noting are the
	// cohorts of the current turn, and last is the one that was used last.
	open           []*cohort
	noting         map[Entry]*cohort
	last           *cohort
	acked, doubted retired

	// Every row up to mark is written, and every ack up to confirmed is answered.
	mark, confirmed mtime.Time
	// These are fixed for a run: see the methods of the same names. inPlace says
	// that messages of earlier runs keep their entries.
	floor, writtenEarlier, begunEarlier mtime.Time
	inPlace                             bool
	// lease is the longest lease that this run has asked for. earlierLease is the
	// longest that may still hide a message of an earlier run.
	lease, earlierLease time.Duration
	// waiting says that this run has not called [Read.EndWait] yet.
	waiting bool
	// clock is the total time for which the subscriptions have been read.
	clock time.Duration
}

func newRead(record *Record, number, join int) *Read {
	return &Read{
		record: record, number: number, join: join, mark: none,
		firstCopies: map[uint64]firstCopy{}, cohorts: map[uint32]*cohort{}, noting: map[Entry]*cohort{},
	}
}

func (r *Read) lock() (unlock func()) {
	r.record.mu.Lock()
	return r.record.mu.Unlock
}

// Floor is the least watermark under which this run may take a new message.
func (r *Read) Floor() mtime.Time { return r.floor }

// WrittenEarlier is the mark with which this run began. The run must not write
// the rows up to it again, since some of their messages are acked.
func (r *Read) WrittenEarlier() mtime.Time { return r.writtenEarlier }

// BegunEarlier is the latest release of which an earlier run may have written a row.
func (r *Read) BegunEarlier() mtime.Time { return r.begunEarlier }

// Mark is the time up to which every row is written.
func (r *Read) Mark() mtime.Time {
	defer r.lock()()
	return r.mark
}

// Look returns what is known of a message.
func (r *Read) Look(key Key) (Entry, State) {
	r.record.mu.Lock()
	defer r.record.mu.Unlock()
	number := r.index.get(key)
	if number == 0 {
		return Entry{}, Unknown
	}
	c := r.cohorts[number]
	return c.Entry, r.stateOf(c)
}

func (r *Read) stateOf(c *cohort) State {
	switch {
	case c.Written:
		return Written
	case !c.earlier:
		return Held
	case r.inPlace:
		return Replay
	default:
		return Expected
	}
}

// Note records where a message is being put, and its ID if it has one. Call
// [Read.EndTurn] before the runner gets the message.
func (r *Read) Note(key Key, e Entry, id ...Key) {
	r.record.mu.Lock()
	defer r.record.mu.Unlock()
	if r.last == nil || r.last.Entry != e {
		if r.last = r.noting[e]; r.last == nil {
			r.last = r.add(&cohort{Entry: e})
			r.noting[e] = r.last
		}
	}
	r.put(r.last, key)
	r.putIDs(r.last, id...)
}

// EndTurn writes what was noted to the file. read is for how long the
// subscriptions have been read since the last turn, and lease the longest lease
// that has been asked for.
func (r *Read) EndTurn(read, lease time.Duration) {
	r.record.mu.Lock()
	if lease > r.lease {
		r.lease = lease
		r.record.log(frame{Read: r.number, Lease: lease})
	}
	for _, c := range r.noting {
		r.record.log(frame{Read: r.number, Cohort: c, keys: c.keys, ids: c.ids})
	}
	clear(r.noting)
	r.last, r.clock = nil, r.clock+read
	r.acked.trim(r, mostAcked, remembered)
	r.doubted.trim(r, mostDoubted, rememberedInDoubt)
	r.record.mu.Unlock()
	r.record.write(false)
}

func (r *Read) add(c *cohort) *cohort {
	r.lastNumber = max(r.lastNumber+1, 1)
	c.number, r.cohorts[r.lastNumber], r.open = r.lastNumber, c, append(r.open, c)
	return c
}

func (r *Read) put(c *cohort, keys ...Key) {
	for _, key := range keys {
		if former := r.index.get(key); former != 0 {
			r.cohorts[former].size--
		}
		r.index.set(key, c.number)
	}
	c.keys, c.size = append(c.keys, keys...), c.size+len(keys)
}

// current returns the keys that are still c's.
func (r *Read) current(c *cohort) []Key {
	if c.size < len(c.keys) {
		c.keys = slices.DeleteFunc(c.keys, func(key Key) bool { return r.index.get(key) != c.number })
	}
	return c.keys
}

// frameOf returns the frame that says what c now is.
func (r *Read) frameOf(c *cohort) frame {
	return frame{Read: r.number, Cohort: c, keys: r.current(c), ids: r.currentIDs(c)}
}

func (r *Read) forget(c *cohort) {
	for _, key := range r.current(c) {
		r.index.delete(key)
	}
	r.forgetIDs(c)
	delete(r.cohorts, c.number)
}

func (r *Read) forgetOpen(gone func(*cohort) bool) {
	r.open = slices.DeleteFunc(r.open, func(c *cohort) bool {
		if !gone(c) {
			return false
		}
		r.forget(c)
		return true
	})
}

// Advance moves the mark to t, which every write has passed. It must return
// before the acks that follow from that are sent. postpone turns a Provisional
// due time that t has reached into the final one.
func (r *Read) Advance(t mtime.Time, postpone func(mtime.Time) mtime.Time) {
	r.record.mu.Lock()
	for _, c := range r.open {
		if c.Provisional && c.Due <= t && !c.earlier {
			c.Due, c.Provisional = postpone(c.Due), false
			r.record.log(r.frameOf(c))
		}
	}
	if t > r.mark {
		r.record.log(frame{Read: r.number, Mark: &t})
		r.record.dropPastParts(r.join)
	}
	r.record.mu.Unlock()
	r.record.write(true)
}

func (r *Read) moveMark(t mtime.Time) {
	r.mark = t
	for _, c := range r.open {
		c.Written = c.Written || c.Due <= t && !c.Provisional && !c.Elements
	}
}

// Confirm records that the acks of all written messages due before a time are
// answered. lost says that since the last call some ack was refused, or some lease ran out.
func (r *Read) Confirm(before mtime.Time, lost bool) {
	defer r.lock()()
	if t := min(before-1, r.mark); t > r.confirmed || lost {
		r.record.log(frame{Read: r.number, Confirmed: &t, Lost: lost})
	}
}

func (r *Read) confirm(t mtime.Time, lost bool) {
	// What is known of an element is needed for as long as its message can come again.
	oldest := t
	for _, c := range r.open {
		if !c.Elements && !c.Written {
			oldest = min(oldest, c.Taken)
		}
	}
	r.confirmed = t
	r.open = slices.DeleteFunc(r.open, func(c *cohort) bool {
		c.Doubted = c.Doubted || lost
		done := c.Elements && c.Due < oldest || !c.Elements && c.Written && c.Due <= t && r.noting[c.Entry] != c
		if done {
			r.retire(c)
		}
		return done
	})
}

func (r *Read) retire(c *cohort) {
	switch {
	case c.Elements:
		r.forget(c)
	case c.Doubted:
		r.doubted.add(c, r.clock)
	default:
		r.acked.add(c, r.clock)
	}
}

// retired are written cohorts, in the order of their acks.
type retired struct {
	cohorts []retiree
	size    int
}

type retiree struct {
	*cohort
	size  int
	since time.Duration // By the read's clock.
}

func (l *retired) add(c *cohort, now time.Duration) {
	l.cohorts, l.size = append(l.cohorts, retiree{c, c.size, now}), l.size+c.size
}

func (l *retired) trim(r *Read, most int, age time.Duration) {
	for len(l.cohorts) > 0 && (l.size > most || r.clock-l.cohorts[0].since >= age) {
		l.size -= l.cohorts[0].size
		r.forget(l.cohorts[0].cohort)
		l.cohorts[0], l.cohorts = retiree{}, l.cohorts[1:]
	}
}

// A StateNote says what became of an element in a step with state.
type StateNote struct {
	// Output says that the key stands for an element's share in one output. Taken
	// is then that output's stamp, if the output is late. Without Output, the
	// step has put out all that it made of the element.
	Output bool
	Taken  mtime.Time
	// The output is written once the mark passes Done. The element's message was
	// taken before Until.
	Done, Until mtime.Time
}

// NoteState records the notes of a step with state, at the end of a bundle. It
// does not wait for the disk.
func (r *Read) NoteState(notes map[Key]StateNote) {
	keys := map[StateNote][]Key{}
	for key, note := range notes {
		keys[note] = append(keys[note], key)
	}
	defer r.lock()()
	for n, keys := range keys {
		r.record.log(frame{Read: r.number, Cohort: &cohort{Entry: Entry{Taken: n.Taken, First: n.Done, Due: n.Until}, Elements: true, Output: n.Output}, keys: keys})
	}
}

// Omit forgets a message that will not be written as it was noted, so that no
// start waits for it.
func (r *Read) Omit(key Key, id ...Key) {
	defer r.lock()()
	if number := r.index.get(key); number != 0 && !r.cohorts[number].Written {
		r.record.log(frame{Read: r.number, Omitted: true, keys: []Key{key}, ids: id})
	}
}

func (r *Read) omit(keys, ids []Key) {
	gone := r.add(new(cohort))
	r.put(gone, keys...)
	r.putIDs(gone, ids...)
	r.forgetOpen(func(c *cohort) bool { return c == gone })
}

// beginRun marks every open cohort as an earlier run's, and drops or retires
// those that need not come back.
func (r *Read) beginRun() {
	clear(r.noting)
	r.last, r.inPlace, r.waiting = nil, true, true
	// Leases can outlast a clean stop too: those of messages that were sent into an outage.
	r.earlierLease, r.lease = max(r.earlierLease, r.lease), 0
	r.forgetOpen(func(c *cohort) bool {
		passed := c.First <= r.mark
		return c.size == 0 || c.Elements && !c.Written && (passed && c.Carried || !passed && !c.Output)
	})
	r.open = slices.DeleteFunc(r.open, func(c *cohort) bool {
		if c.earlier = true; c.Elements {
			c.Written = c.Written || c.First <= r.mark
			c.Carried = !c.Written
		} else if c.Written {
			c.Doubted = true
			r.retire(c)
		}
		return c.Written && !c.Elements
	})
}

// startAfresh drops the mark and the floor, for a run that will repeat no row.
func (r *Read) startAfresh() {
	r.mark, r.floor, r.inPlace = none, none, false
	r.forgetOpen(func(c *cohort) bool { return c.Elements })
	for _, c := range r.open {
		c.First, c.Due = endOfTime, endOfTime // The messages are in no row any more.
	}
}

// awaited yields the cohorts with messages that an earlier run cannot have acked, and that have not come back.
func (r *Read) awaited(yield func(*cohort) bool) {
	for _, c := range r.open {
		if !c.earlier || c.size > 0 && !c.Elements && !yield(c) {
			return
		}
	}
}

// Missing describes the messages of earlier runs that have yet to come back.
type Missing struct {
	// Messages counts them all, and Needed those that may be in a row that was
	// written.
	Messages, Needed int
	// Lease is for how long their old leases may keep them from coming back.
	Lease time.Duration
	// Died is when a process that crashed was last alive. It may have held messages that it had not noted.
	Died time.Time
}

// Any reports whether some message may be missing: one that is listed, or one that a crash left unlisted.
func (m Missing) Any() bool { return m.Messages > 0 || !m.Died.IsZero() }

// Missing returns what must come back before a window closes.
func (r *Read) Missing() Missing {
	defer r.lock()()
	return r.awaiting()
}

func (r *Read) awaiting() Missing {
	m := Missing{Lease: r.earlierLease, Died: r.record.died}
	for c := range r.awaited {
		if m.Messages += c.size; c.needed {
			m.Needed += c.size
		}
	}
	return m
}

// EndWait ends the wait for the messages of earlier runs, and must come before
// the watermark moves. Messages that are still missing are forgotten, or the
// mark would vouch for rows that lack them. If written rows may have had them,
// this run's rows get new parts.
func (r *Read) EndWait() {
	r.record.mu.Lock()
	missing := r.awaiting()
	r.earlierLease, r.waiting = 0, false
	r.forgetOpen(func(c *cohort) bool { return c.earlier && !c.Elements })
	maps.DeleteFunc(r.record.parts, func(_ release, p *part) bool { return missing.Needed > 0 && p.Join == r.join && p.ID != r.record.id })
	r.record.outdated = r.record.outdated || missing.Messages > 0
	r.record.mu.Unlock()
	r.record.write(false)
}

// forgetFinished forgets, at a clean stop, the messages whose acks are
// confirmed and the IDs of all that are written. A seek, a redrive or a replay
// can then bring them back without their being dropped as repeats.
func (r *Read) forgetFinished() {
	r.acked.trim(r, 0, 0)
	for _, c := range r.cohorts {
		if c.Written {
			r.forgetIDs(c)
		}
	}
}
