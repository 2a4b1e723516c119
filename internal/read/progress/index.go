package progress

import (
	"time"

	"github.com/cespare/xxhash/v2"
)

// A Key names a message. It has the publish time, since a restarted emulator uses its IDs again.
type Key struct {
	Hash uint64
	Time int64
}

// KeyOf returns the key of a message, given the xxhash of its subscription's name.
func KeyOf(subscription uint64, id string, published time.Time) Key {
	return Key{subscription ^ xxhash.Sum64String(id), published.UnixNano()}
}

// An index has the number of each key's cohort, or zero. A pointer would cost the collector more.
//
// Messages come and go roughly in the order of their publish times. So it is divided by
// those, into maps that fit the CPU's cache. One large map took a tenth of a count's CPU.
type index [4096]map[Key]uint32

func (x *index) shard(key Key) *map[Key]uint32 {
	const some17ms = 24
	return &x[uint64(key.Time)>>some17ms%uint64(len(x))]
}

func (x *index) get(key Key) uint32 { return (*x.shard(key))[key] }

func (x *index) set(key Key, number uint32) {
	shard := x.shard(key)
	if *shard == nil {
		*shard = map[Key]uint32{}
	}
	(*shard)[key] = number
}

func (x *index) delete(key Key) {
	shard := x.shard(key)
	if delete(*shard, key); len(*shard) == 0 {
		*shard = nil // A map does not shrink.
	}
}
