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

// An index has the number of each key's cohort, or zero. Pointers to cohorts
// would cost the garbage collector more.
//
// Messages come and go roughly in the order of their publish times. So the
// index is divided by publish time, into maps that fit the CPU's cache. One
// large map took a tenth of the count pipeline's CPU.
type index struct {
	shards [4096]map[uint64]uint32
	// latest is the shard that was made last, whose size the next will likely have.
	latest map[uint64]uint32
}

// find returns a key's shard, and its name there. Few keys share a shard, so 64
// bits tell them apart.
func (x *index) find(key Key) (shard *map[uint64]uint32, name uint64) {
	const some17ms = 24
	return &x.shards[uint64(key.Time)>>some17ms%uint64(len(x.shards))], key.Hash ^ uint64(key.Time)
}

func (x *index) get(key Key) uint32 {
	shard, name := x.find(key)
	return (*shard)[name]
}

func (x *index) set(key Key, number uint32) {
	shard, name := x.find(key)
	if *shard == nil {
		x.latest = make(map[uint64]uint32, min(len(x.latest), 1<<12))
		*shard = x.latest
	}
	(*shard)[name] = number
}

func (x *index) delete(key Key) {
	shard, name := x.find(key)
	if delete(*shard, name); len(*shard) == 0 {
		*shard = nil // A map does not shrink.
	}
}
