// Package progress keeps the progress record: what a restart must know to repeat no
// row in part, and an outage to count no message twice. Losing it loses no data.
//
// A row is released when the watermark passes a time, which is the end of its
// window unless it is late. The record has three things:
//
//  1. For each read, the mark: every row released up to that time is written.
//  2. Each message that may come again, with where it was put. Put there again, the
//     messages that are not written give the same rows.
//  3. For each time at which rows may have been written, the run that names their part.
//
// docs/progress.md has the rules in full, and the file's format.
package progress

import (
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

// none is before every time, and endOfTime is when the rows of the global window are released.
const none, endOfTime = mtime.MinTimestamp, mtime.EndOfGlobalWindowTime

// Plan is what a record must have been made for.
type Plan struct {
	// Digest changes with anything that moves a message to another row.
	Digest string
	// Joins has a number for each read, which is the same for reads whose watermarks meet.
	Joins []int
}

// A Record serves the runs of one job, one after the other. It is safe for concurrent use.
type Record struct {
	plan Plan
	file file

	mu    sync.Mutex
	reads []*Read
	parts map[release]*part
	// unwritten are the frames that the file does not have yet. outdated says
	// that the record has changed in a way that no frame describes, so the file
	// must be written anew.
	unwritten []byte
	outdated  bool
	// id names the parts of the current run, and epoch is higher than that of any earlier one.
	id    string
	epoch int64
	// stopped says that the last run ended cleanly. If it did not, and was in
	// another process, died is when that process was last known to be alive.
	stopped bool
	died    time.Time
}

// A release is the rows of one join that come out at one time.
type release struct {
	Join int        `json:"join"`
	At   mtime.Time `json:"at"`
}

type part struct {
	release
	ID string `json:"id"`
	// Open says that the part's rows may have been written before their release,
	// as accumulating panes are.
	Open    bool `json:"open,omitempty"`
	durable bool
}

// New returns a record that lasts as long as this process, until [Record.Open] gives it a file.
func New(plan Plan) *Record {
	r := &Record{plan: plan, parts: map[release]*part{}}
	for i, join := range plan.Joins {
		r.reads = append(r.reads, newRead(r, i, join))
	}
	return r
}

// Read returns the part of the record that belongs to a read, by its place in the Plan.
func (r *Record) Read(i int) *Read { return r.reads[i] }

// epochZero is the time from which epochs count. It is recent, to keep versions
// within the integers that readers of JSON hold exactly.
var epochZero = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// BeginRun must come before each attempt of the job.
func (r *Record) BeginRun() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.id, r.epoch = NewID(), max(r.epoch+1, int64(time.Since(epochZero).Seconds()))
	for _, read := range r.reads {
		read.beginRun()
	}
	for _, join := range slices.Compact(slices.Sorted(slices.Values(r.plan.Joins))) {
		r.resume(join)
	}
	r.stopped, r.outdated = false, true
}

// NewID returns the name of a run.
func NewID() string { return strings.ToLower(rand.Text()[:10]) }

// resume sets the marks and floors from which the reads of a join go on in a
// new run. If an earlier run's messages will make a row again that may have
// been written, new messages must stay out of that row.
func (r *Record) resume(join int) {
	reads := slices.DeleteFunc(slices.Clone(r.reads), func(read *Read) bool { return read.join != join })
	touched, closed := none, none
	for _, read := range reads {
		closed = max(closed, read.mark)
	}
	for _, p := range r.parts {
		if p.Join == join {
			if touched = max(touched, p.At); !p.Open {
				closed = max(closed, p.At)
			}
		}
	}
	touched = max(touched, closed)
	repeats, lastDue, lastFinite, lastTaken := false, none, none, none
	for _, read := range reads {
		for c := range read.awaited {
			c.needed = c.First <= touched
			repeats, lastDue, lastTaken = repeats || c.needed, max(lastDue, c.Due), max(lastTaken, c.Taken)
			if c.Due < endOfTime {
				lastFinite = max(lastFinite, c.Due)
			}
		}
	}
	// A read that ended has closed every window to the end of time. Only those up
	// to its last message need stay closed.
	if closed >= endOfTime {
		closed = lastFinite
	}
	closed = min(closed, lastDue)
	maps.DeleteFunc(r.parts, func(_ release, p *part) bool { return p.Join == join && (!repeats || p.At > lastDue) })
	for _, read := range reads {
		if read.mark, read.floor = min(read.mark, closed), max(closed, lastTaken)+1; !repeats {
			read.startAfresh()
		}
		read.writtenEarlier, read.begunEarlier, read.confirmed = read.mark, touched, none
	}
}

// Part returns the ID of the run that names the rows of a join that are
// released at a time. It makes that ID durable first, so the rows may be
// written once Part has returned.
func (r *Record) Part(join int, at mtime.Time, open bool) string {
	r.mu.Lock()
	p := r.parts[release{join, at}]
	if p == nil {
		p = &part{release: release{join, at}, ID: r.id, Open: open}
		r.log(frame{Part: p})
	}
	durable := p.durable
	r.mu.Unlock()
	if !durable {
		r.write(true)
		r.mu.Lock()
		defer r.mu.Unlock()
		p.durable = true
	}
	return p.ID
}

// Epoch returns the current run's number, which is higher than that of any
// earlier run.
func (r *Record) Epoch() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epoch
}

// Incomplete reports whether a row of the join could now lack a message that an earlier run wrote in it.
func (r *Record) Incomplete(join int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.reads, func(read *Read) bool { return read.join == join && read.awaiting().Needed > 0 })
}

// dropPastParts forgets the parts of a join whose rows no message can make again.
func (r *Record) dropPastParts(join int) {
	oldest := mtime.MaxTimestamp
	for _, read := range r.reads {
		if read.join != join {
			continue
		}
		oldest = min(oldest, read.mark)
		for _, c := range read.open {
			if !c.Written && !c.Elements {
				oldest = min(oldest, c.First)
			}
		}
	}
	maps.DeleteFunc(r.parts, func(_ release, p *part) bool { return p.Join == join && p.At < oldest })
}

// Close ends the last run. clean says that its acks and nacks have all been answered.
func (r *Record) Close(clean bool) error {
	r.mu.Lock()
	r.stopped = clean
	for _, read := range r.reads {
		// If this run stops while it still awaits messages, the next start must
		// wait for them too.
		cutShort := read.waiting && read.awaiting().Any()
		if r.stopped = r.stopped && !cutShort; clean {
			read.forgetFinished()
		}
	}
	r.outdated = r.outdated || clean
	r.mu.Unlock()
	r.write(false)
	return r.file.close()
}
