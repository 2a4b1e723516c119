package transfer

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/deadletter"
)

// letter is the message in a dead-letter record.
type letter struct {
	connector.Message
	// cause is the failure's reason, or tooManyAttempts for a letter of the service's.
	cause, detail string

	recordID         string
	recordAttributes map[string]string
}

const (
	tooManyAttempts = "too many attempts"
	// unknownCause is that of a bare letter without room for its reason.
	unknownCause = "unknown"
)

// openLetter reads a dead-letter record. If it returns an *obstacle, the letter
// has as much as could be read.
func openLetter(record connector.Message) (*letter, error) {
	l := &letter{recordID: record.ID, recordAttributes: record.Attributes}
	// Look for the service's attributes first, since it may have forwarded a
	// record of ours.
	if original, ok := deadletter.Forwarded(record); ok {
		l.Message, l.cause = original, tooManyAttempts
		return l, nil
	}
	ours, err := deadletter.Decode(record)
	if err != nil {
		return l, &obstacle{unreadable, err}
	}
	l.Message, l.cause, l.detail = ours.Message, cmp.Or(string(ours.Reason), unknownCause), ours.Detail
	if ours.Reason == connector.Unencodable {
		return l, &obstacle{noMessage, fmt.Errorf("it holds a print of an element that never became a message (%.200q)", ours.Detail)}
	}
	return l, nil
}

// attribute lets a filter see the message's attributes, and behind them the record's.
func (l *letter) attribute(key string) (value string, found bool) {
	if value, found = l.Attributes[key]; !found {
		value, found = l.recordAttributes[key]
	}
	return value, found
}

// copies remembers what a redrive has published. A job that fails on such a
// message again sends it back to the dead-letter topic, and it must not go
// round for ever.
type copies struct {
	began  time.Time
	seed   maphash.Seed
	hashes map[uint64]bool
}

// maxCopies bounds memory. A copy that was forgotten goes round once more.
const maxCopies = 2_000_000

func newCopies() *copies {
	// The service states a publish time in milliseconds.
	return &copies{began: time.Now().Truncate(time.Millisecond), seed: maphash.MakeSeed(), hashes: map[uint64]bool{}}
}

// add notes that l was published, and given an ID.
func (c *copies) add(l *letter, id string) {
	if len(c.hashes) >= maxCopies {
		clear(c.hashes)
	}
	c.hashes[maphash.String(c.seed, id)], c.hashes[c.contents(l)] = true, true
}

func (c *copies) has(l *letter) bool {
	if l.ID != "" {
		return c.hashes[maphash.String(c.seed, l.ID)]
	}
	// With no ID, go by the contents: the service's dead letters keep no ID, and
	// a bare letter may not. Equal messages from before this run are no copies.
	return !l.PublishTime.Before(c.began) && c.hashes[c.contents(l)]
}

func (c *copies) contents(l *letter) uint64 {
	var h maphash.Hash
	h.SetSeed(c.seed)
	h.Write(l.Data)
	for _, key := range slices.Sorted(maps.Keys(l.Attributes)) {
		if !strings.HasPrefix(key, "goog") { // The service and the sink change these.
			h.WriteString(key)
			h.WriteString(l.Attributes[key])
		}
	}
	return h.Sum64()
}
