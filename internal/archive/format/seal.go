package format

import (
	"errors"
	"fmt"
	"hash/crc32"
)

// A seal ends each part of a file: a block of Avro, or a line of JSONL. From its
// lowest bit up it has the part's checksum, whether the part is the last, and
// the number of its first record. That counts from 1, so no seal is zero.
type seal uint64

const (
	sealBits = 50
	// MaxRecords is the most that the seals of a file can number.
	MaxRecords = 1<<(sealBits-33) - 1
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func sealOf(part []byte, before int, last bool) seal {
	place := uint32(before+1) << 1
	if last {
		place |= 1
	}
	// Starting the checksum from the place makes it cover the place too.
	return seal(place)<<32 | seal(crc32.Update(place, castagnoli, part))
}

func (s seal) before() int           { return int(s>>33) - 1 }
func (s seal) last() bool            { return s>>32&1 == 1 }
func (s seal) fits(part []byte) bool { return s == sealOf(part, s.before(), s.last()) }

var (
	errChanged  = errors.New("the checksum does not match")
	errCut      = errors.New("it is cut short")
	errRepeated = errors.New("records are repeated or out of order")
	errAdded    = errors.New("something follows its last record")
)

// damage is a stretch of a sealed file that is not as it was written.
type damage struct {
	cause error
	// line is where the damage begins, in a text file.
	line int
	// lost is the number of records that belong there.
	lost int
	// toEnd says that nothing sound follows, so that lost is not known.
	toEnd bool
}

func (d *damage) Error() string {
	text := fmt.Sprintf("the file is damaged: %v: restore it from a copy", d.cause)
	if d.line > 0 {
		text += " (if it was edited on purpose, jq -c . removes the checksums)"
	}
	return text
}

// sequence follows the seals of a file, or of several that were joined, and
// gathers all that is wrong between two sound parts into one damage.
type sequence struct {
	sealed bool // The file is known to have seals.
	open   bool // A part that is not the last has been read.
	first  seal
	next   int // The number of records before the part that is due.

	line   int // Where the reader is, in text.
	damage *damage
}

// spoil notes a part that is not to be used.
func (q *sequence) spoil(cause error) {
	if q.damage == nil {
		if q.first != 0 && !q.open {
			cause = errAdded
		}
		q.damage = &damage{cause: cause, line: q.line}
	}
}

// admit reports whether a sound part with so many records is to be used.
func (q *sequence) admit(s seal, records int) bool {
	switch before := s.before(); {
	case s == q.first, 0 < before && before < q.next && (q.open || before+records == q.next):
		q.spoil(errRepeated)
		return false
	case before == 0 && q.open:
		q.spoil(errCut)
		fallthrough
	case !q.open: // A file begins.
		q.first, q.next = s, 0
	}
	q.sealed, q.open = true, true
	if lost := s.before() - q.next; lost > 0 {
		q.spoil(fmt.Errorf("records are missing (%d)", lost))
		q.damage.lost = lost
	}
	q.open, q.next = !s.last(), s.before()+records
	return true
}

// end notes the end of the file, and returns the damage before it, if any.
func (q *sequence) end() error {
	if q.sealed && (q.open || q.first == 0) {
		q.spoil(errCut)
	}
	if q.damage != nil {
		q.damage.toEnd = true
	}
	return q.take()
}

// take returns the damage before the part that was admitted, if any, and
// forgets it.
func (q *sequence) take() error {
	d := q.damage
	if q.damage = nil; d == nil {
		return nil
	}
	return d
}
