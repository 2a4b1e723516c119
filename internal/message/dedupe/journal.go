package dedupe

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// An ID stands for a message in 16 bytes, however long its own ID is. It is
// stored in checkpoints, so the way in which it is made must not change.
type ID [16]byte

// IDOf identifies m within its subscription: by the attribute if it has that, and otherwise
// by its message ID and its publish time, since a restarted emulator uses its IDs again.
func IDOf(m *connector.Message, attribute string) ID {
	return idOf(m, attribute, binary.BigEndian.AppendUint64([]byte("\x00t"), uint64(m.PublishTime.UnixNano())))
}

// UndatedIDOf is [IDOf] without the publish time, as checkpoints from release
// a0ed2ce have it.
func UndatedIDOf(m *connector.Message, attribute string) ID {
	return idOf(m, attribute, []byte("\x00m"))
}

func idOf(m *connector.Message, attribute string, beforeMessageID []byte) ID {
	text := append(make([]byte, 0, 256), m.Subscription...)
	if value := m.Attributes[attribute]; value != "" {
		text = append(append(text, "\x00a"...), value...)
	} else {
		text = append(append(text, beforeMessageID...), m.ID...)
	}
	sum := sha256.Sum256(text)
	return ID(sum[:len(ID{})])
}

const entryFormat = 1

// A Journal remembers IDs in memory, and gives entries from which a later
// Journal can be restored. It has two generations, each of which is filled for
// one horizon, so an ID is known for one to two horizons after it was last seen.
// Its caller stores each generation's entries in a volume of its own, 0 or 1.
//
// A Journal's time passes only while messages come. A pause of any length, such
// as an outage or a day's downtime, counts as a tenth of the horizon at most.
type Journal struct {
	volumes    [2]map[ID]struct{}
	generation uint64
	age        time.Duration // of the generation
	lastBatch  time.Time
	unwritten  []ID
}

// NewJournal returns an empty journal.
func NewJournal() *Journal { return &Journal{volumes: [2]map[ID]struct{}{{}, {}}} }

// Volume is where the next entry belongs.
func (j *Journal) Volume() int { return int(j.generation % 2) }

// Advance begins a batch. If it reports a new generation, the caller empties [Journal.Volume].
func (j *Journal) Advance(now time.Time, horizon time.Duration) (newGeneration bool) {
	if !j.lastBatch.IsZero() {
		j.age += min(now.Sub(j.lastBatch), horizon/10)
	}
	if j.lastBatch = now; j.age < horizon {
		return false
	}
	j.generation, j.age = j.generation+1, 0
	j.volumes[j.Volume()] = map[ID]struct{}{}
	return true
}

// Seen reports whether id is known, and remembers it anew.
func (j *Journal) Seen(id ID) bool {
	if _, seen := j.volumes[j.Volume()][id]; seen {
		return true
	}
	j.volumes[j.Volume()][id] = struct{}{}
	j.unwritten = append(j.unwritten, id)
	_, seen := j.volumes[1-j.Volume()][id]
	return seen
}

// Has reports whether id is known.
func (j *Journal) Has(id ID) bool {
	_, even := j.volumes[0][id]
	_, odd := j.volumes[1][id]
	return even || odd
}

// Entry returns what was remembered since the last entry, or nil if nothing was.
func (j *Journal) Entry() []byte {
	if len(j.unwritten) == 0 {
		return nil
	}
	entry := binary.AppendUvarint(binary.AppendUvarint([]byte{entryFormat}, j.generation), uint64(j.age))
	for _, id := range j.unwritten {
		entry = append(entry, id[:]...)
	}
	j.unwritten = j.unwritten[:0]
	return entry
}

var errDamagedEntry = errors.New("a stored list of message IDs is damaged")

// Restore takes the stored entries, in any order.
func (j *Journal) Restore(entry []byte) error {
	var header [3]uint64
	for i := range header {
		value, n := binary.Uvarint(entry)
		if n <= 0 {
			return errDamagedEntry
		}
		header[i], entry = value, entry[n:]
	}
	format, generation, age := header[0], header[1], time.Duration(header[2])
	switch {
	case format != entryFormat:
		return fmt.Errorf("message IDs are stored in format %d: upgrade beampubsub to read it", format)
	case len(entry)%len(ID{}) != 0:
		return errDamagedEntry
	case generation > j.generation, generation == j.generation && age > j.age:
		j.generation, j.age = generation, age
	}
	for ; len(entry) > 0; entry = entry[len(ID{}):] {
		j.volumes[generation%2][ID(entry)] = struct{}{}
	}
	return nil
}
