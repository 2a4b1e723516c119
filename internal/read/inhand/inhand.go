// Package inhand finds the message that kills the process.
//
// A note in the state folder has a hash of each message that a step or a call
// is working on. What is left there at the next start was in hand when the
// process died. A message that was alone becomes a suspect, and is blamed if
// the process dies again during its trial. After two deaths in a row a read
// takes few messages at a time. The next death then has few suspects, and under
// a dead-letter policy it uses up the delivery attempts of few messages.
package inhand

import (
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

const (
	// format changes with the layout of a page. A note in another format is
	// cleared, which costs a death or two.
	format = 0x62_70_68_61_6e_64_00_01

	// A read takes few messages at a time after carefulAfter deaths in a row, and
	// until no message has been redelivered for calmAfter.
	carefulAfter, calmAfter = 2, 2 * time.Minute
	// A careful read takes leastInHand messages at a time, and one more for every
	// passedForOne messages that have been through every step.
	leastInHand, passedForOne = 8, 128
	// mostSuspects is the most messages that a repeated death makes suspects. It
	// is above process.Map's default concurrency.
	mostSuspects = 128
	// If no message has got through in a run, the fault may not be the suspect's.
	// It is then blamed only within the first mostGuesses deaths in a row.
	mostGuesses = 5
)

// Detail says why a message that is blamed has failed.
const Detail = "the process keeps dying while it works on this message"

// page is the layout of the note's file. A hash of zero means no message.
type page struct {
	format atomic.Uint64
	// deaths counts the deaths in a row, and passed the messages that got through
	// in this run. exposed says that this run has read messages under a
	// dead-letter policy.
	deaths, passed, exposed atomic.Uint64
	onTrial                 atomic.Uint64
	suspects, blamed        [8 * mostSuspects]atomic.Uint64
	// hand has the messages in hand, placed by their hashes. A collision hides a
	// message until the next death.
	hand [4096]atomic.Uint64
}

// A Note has the messages in hand of one subscription. It is safe for
// concurrent use, and does nothing until it has a file.
type Note struct {
	path, subscription string
	mapOnce            sync.Once
	file               *statedir.Hand
	page               atomic.Pointer[page]
	// accuses says that earlier runs left suspects. cameAgain is when a message
	// was last redelivered, in Unix seconds.
	accuses   atomic.Bool
	cameAgain atomic.Int64
}

// notes last as long as the process, since a call that was abandoned may still write to one.
var notes sync.Map

// Open returns the process's note at a path. With an empty path the note does
// nothing. Open makes no file: see [Note.Begin].
func Open(path, subscription string) *Note {
	found, _ := notes.LoadOrStore(path, &Note{path: path, subscription: subscription})
	n := found.(*Note)
	if _, err := os.Stat(path); err == nil {
		n.Begin()
	}
	return n
}

// Begin maps the note's file, which it makes if there is none, and judges the
// last run. Call it once a blamed message has somewhere to go, such as a
// dead-letter topic.
func (n *Note) Begin() {
	n.mapOnce.Do(func() {
		if n.path == "" {
			return
		}
		var err error
		if n.file, err = statedir.MapHand(n.path, int(unsafe.Sizeof(page{}))); err != nil {
			logs.Info("with no state folder of its own, this process cannot find a message that kills it", "subscription", n.subscription, "error", err.Error())
			return
		}
		p := (*page)(unsafe.Pointer(&n.file.Memory[0]))
		if p.format.Load() != format {
			clear(n.file.Memory)
			p.format.Store(format)
		}
		n.judgeLastRun(p)
		n.cameAgain.Store(time.Now().Unix())
		n.page.Store(p)
		n.accuses.Store(len(hashesIn(p.suspects[:])) > 0)
	})
}

func (n *Note) judgeLastRun(p *page) {
	defer p.endRun()
	inHand := hashesIn(p.hand[:])
	if len(inHand) == 0 && p.exposed.Load() == 0 {
		return
	}
	deaths, onTrial := p.deaths.Add(1), p.onTrial.Load()
	switch {
	case slices.Equal(inHand, []uint64{onTrial}) && (p.passed.Load() > 0 || deaths <= mostGuesses):
		add(p.suspects[:], onTrial)
		add(p.blamed[:], onTrial)
	case len(inHand) == 1 || deaths >= carefulAfter && len(inHand) <= mostSuspects:
		for _, hash := range inHand {
			add(p.suspects[:], hash)
		}
	}
	if deaths >= carefulAfter {
		logs.Warn("the process has died again and again, so it takes few messages at a time until it has found the one that kills it, if one does",
			"subscription", n.subscription, "deaths", deaths)
	}
}

func (p *page) endRun() {
	for i := range p.hand {
		p.hand[i].Store(0)
	}
	p.exposed.Store(0)
	p.onTrial.Store(0)
	p.passed.Store(0)
}

func hashesIn(table []atomic.Uint64) (hashes []uint64) {
	for i := range table {
		if hash := table[i].Load(); hash != 0 && !slices.Contains(hashes, hash) {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

// slotIn returns the place of a hash in a table. A suspect that a collision
// replaces is found again by the next death.
func slotIn(table []atomic.Uint64, hash uint64) *atomic.Uint64 {
	return &table[hash%uint64(len(table))]
}

func add(table []atomic.Uint64, hash uint64) { slotIn(table, hash).Store(hash) }

// hashOf hashes a message's ID and its publish time, since a restarted emulator
// uses its IDs again. It is never zero.
func hashOf(m *connector.Message) uint64 {
	return max(xxhash.Sum64String(m.ID)^uint64(m.PublishTime.UnixNano()), 1)
}

// Close notes that the reader has ended with the process still alive. If the
// job was stopped, the count of deaths in a row starts again too.
func (n *Note) Close(stopped bool) {
	if p := n.page.Load(); p != nil {
		if p.endRun(); stopped {
			p.deaths.Store(0)
		}
	}
}

// A Holder is what works on a message. Two may have the same message at once.
type Holder uint64

// The holders.
const (
	Steps Holder = iota
	Call
)

// A Grip is a message's place in the note.
type Grip struct {
	slot *atomic.Uint64
	hash uint64
}

// Active reports whether n, which may be nil, has a file.
func (n *Note) Active() bool { return n != nil && n.page.Load() != nil }

// Hold notes that work on m begins.
func (n *Note) Hold(m *connector.Message, by Holder) Grip {
	if !n.Active() {
		return Grip{}
	}
	hash := hashOf(m)
	g := Grip{slotIn(n.page.Load().hand[:], hash+uint64(by)), hash}
	g.slot.Store(hash)
	return g
}

// Release notes that the work has ended without killing the process.
func (g Grip) Release() {
	if g.slot != nil {
		g.slot.CompareAndSwap(g.hash, 0)
	}
}

// Took is given the first message of each batch. If that shows a dead-letter
// policy, Took begins the note, and records whether the message is a
// redelivery.
func (n *Note) Took(m *connector.Message) {
	if m.DeliveryAttempt == 0 {
		return
	}
	n.Begin()
	if p := n.page.Load(); p != nil {
		if p.exposed.Store(1); m.DeliveryAttempt > 1 {
			n.cameAgain.Store(time.Now().Unix())
		}
	}
}

// Passed counts messages that have been through every step.
func (n *Note) Passed(messages int) {
	if p := n.page.Load(); p != nil && messages > 0 {
		p.passed.Add(uint64(messages))
	}
}

// Careful reports whether the process has died so often in a row that the read
// should take few messages at a time.
func (n *Note) Careful() bool { return n.Active() && n.page.Load().deaths.Load() >= carefulAfter }

// FlowLimit returns how many messages the read may have at a time, up to most.
func (n *Note) FlowLimit(most int) int {
	p := n.page.Load()
	if p != nil && p.deaths.Load() > 0 && time.Since(time.Unix(n.cameAgain.Load(), 0)) >= calmAfter {
		p.deaths.Store(0)
	}
	if !n.Careful() {
		return most
	}
	// A power of two, since each change costs new streams.
	return min(1<<(bits.Len64(leastInHand+p.passed.Load()/passedForOne)-1), most)
}

// Accuses reports whether any message may be a suspect.
func (n *Note) Accuses() bool { return n.accuses.Load() }

// Knows reports whether m was in hand at a death, and whether it is to blame.
func (n *Note) Knows(m *connector.Message) (suspect, blamed bool) {
	if !n.Accuses() {
		return false, false
	}
	p, hash := n.page.Load(), hashOf(m)
	return slotIn(p.suspects[:], hash).Load() == hash, slotIn(p.blamed[:], hash).Load() == hash
}

// BeginTrial notes that m is being tried alone.
func (n *Note) BeginTrial(m *connector.Message) {
	if p := n.page.Load(); p != nil {
		p.onTrial.Store(hashOf(m))
	}
}

// EndTrial acquits the message on trial, since the process has survived it.
func (n *Note) EndTrial() {
	if p := n.page.Load(); p != nil {
		hash := p.onTrial.Swap(0)
		slotIn(p.suspects[:], hash).CompareAndSwap(hash, 0)
	}
}
