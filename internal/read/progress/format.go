package progress

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
)

// The file is firstLine and then frames. Each is its length and its CRC-32, as
// little-endian 32-bit numbers, and then a line of JSON and any number of keys.
const (
	signature = "beampubsub progress "
	firstLine = signature + "1\n"
	headSize  = 8
	keySize   = 16
)

// A frame is one change to the record. Stored records have these names, which must keep their meanings.
type frame struct {
	// The first frame has these three.
	Plan    string `json:"plan,omitempty"`
	Epoch   int64  `json:"epoch,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`

	Part *part `json:"part,omitempty"`

	Read      int           `json:"read,omitempty"`
	Lease     time.Duration `json:"lease,omitempty"`
	Mark      *mtime.Time   `json:"mark,omitempty"`
	Confirmed *mtime.Time   `json:"confirmed,omitempty"`
	Lost      bool          `json:"lost,omitempty"`
	// These are about the frame's keys. Acked says that the cohort's acks are answered.
	Cohort  *cohort `json:"messages,omitempty"`
	Acked   bool    `json:"acked,omitempty"`
	Omitted bool    `json:"omitted,omitempty"`

	// The keys of messages follow the line, and then those of their IDs.
	keys, ids []Key
	IDCount   int `json:"ids,omitempty"`
}

var order = binary.LittleEndian

func (f frame) append(to []byte) []byte {
	f.IDCount = len(f.ids)
	line, _ := json.Marshal(f) // No field of a frame can fail to marshal.
	start := len(to)
	to = append(append(append(to, make([]byte, headSize)...), line...), '\n')
	for _, keys := range [][]Key{f.keys, f.ids} {
		to = slices.Grow(to, len(keys)*keySize)
		for _, key := range keys {
			to = order.AppendUint64(order.AppendUint64(to, key.Hash), uint64(key.Time))
		}
	}
	body := to[start+headSize:]
	order.PutUint32(to[start:], uint32(len(body)))
	order.PutUint32(to[start+4:], crc32.ChecksumIEEE(body))
	return to
}

// log makes a change, and queues it for the file. It is called with the lock held.
func (r *Record) log(f frame) {
	r.unwritten = f.append(r.unwritten)
	if f.Cohort == nil || f.Cohort.number == 0 { // A cohort with a number is in the record already.
		r.apply(f)
	}
}

func (r *Record) apply(f frame) {
	if f.Part != nil {
		r.parts[f.Part.release] = f.Part
		return
	}
	read := r.reads[f.Read]
	switch read.lease = max(read.lease, f.Lease); {
	case f.Mark != nil:
		read.moveMark(*f.Mark)
	case f.Confirmed != nil:
		read.confirm(*f.Confirmed, f.Lost)
	case f.Omitted:
		read.omit(f.keys, f.ids)
	case f.Cohort != nil:
		read.put(read.add(f.Cohort), f.keys...)
		if read.putIDs(f.Cohort, f.ids...); f.Acked {
			read.open = read.open[:len(read.open)-1]
			read.retire(f.Cohort)
		}
	}
}

// snapshot returns a file that has all of the record, and nothing that it has forgotten.
func (r *Record) snapshot() []byte {
	data := frame{Plan: r.plan.Digest, Epoch: r.epoch, Stopped: r.stopped}.append(append(make([]byte, 0, r.keys()*keySize+slack/16), firstLine...))
	for _, p := range r.parts {
		data = frame{Part: p}.append(data)
	}
	for i, read := range r.reads {
		data = frame{Read: i, Mark: &read.mark, Lease: max(read.lease, read.earlierLease)}.append(data)
		for _, list := range []*retired{&read.acked, &read.doubted} {
			all := frame{Read: i, Cohort: &cohort{Entry: Entry{Written: true}, Doubted: list == &read.doubted}, Acked: true, keys: make([]Key, 0, list.size)}
			for _, c := range list.cohorts {
				all.keys, all.ids = append(all.keys, read.current(c.cohort)...), append(all.ids, read.currentIDs(c.cohort)...)
			}
			data = all.append(data)
		}
		for _, c := range read.open {
			data = read.frameOf(c).append(data)
		}
	}
	return data
}

func (r *Record) keys() (n int) {
	for _, read := range r.reads {
		for _, c := range read.cohorts {
			n += c.size + len(c.ids)
		}
	}
	return n
}

var errDamaged = errors.New("it is damaged")

// load takes in a file, up to its first bad frame. What lies before that is the
// record as it once was. A last frame that is cut short was never relied on, and is no error.
func (r *Record) load(data []byte) error {
	frames, known := bytes.CutPrefix(data, []byte(firstLine))
	if version, ours := bytes.CutPrefix(data, []byte(signature)); !known && ours {
		version, _, _ = bytes.Cut(version, []byte("\n"))
		return fmt.Errorf("it has format version %.10q, and this release reads 1", version)
	} else if !known || len(frames) == 0 {
		return errDamaged
	}
	for first := true; len(frames) > 0; first = false {
		if len(frames) < headSize || uint64(order.Uint32(frames)) > uint64(len(frames)-headSize) {
			if first {
				return errDamaged
			}
			return nil
		}
		body := frames[headSize:][:order.Uint32(frames)]
		line, packed, _ := bytes.Cut(body, []byte("\n"))
		var f frame
		switch {
		case crc32.ChecksumIEEE(body) != order.Uint32(frames[4:]), json.Unmarshal(line, &f) != nil:
			return errDamaged
		case first && f.Plan != r.plan.Digest:
			return errors.New("it was made for other windows, timestamps or reads")
		case first:
			r.epoch, r.stopped = f.Epoch, f.Stopped
		case f.Read < 0 || f.Read >= len(r.reads) || f.IDCount < 0 || f.IDCount > len(packed)/keySize:
			return errDamaged
		default:
			keys := make([]Key, len(packed)/keySize)
			for i := range keys {
				keys[i] = Key{order.Uint64(packed[i*keySize:]), int64(order.Uint64(packed[i*keySize+8:]))}
			}
			f.keys, f.ids = keys[:len(keys)-f.IDCount], keys[len(keys)-f.IDCount:]
			r.apply(f)
		}
		frames = frames[headSize+len(body):]
	}
	return nil
}
