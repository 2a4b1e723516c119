package worker

import (
	"bytes"
	"context"
	"encoding/binary"
	"math/bits"
	"strconv"

	"github.com/twmb/murmur3"
)

// MaxParallelism is Flink's limit.
const MaxParallelism = 1 << 15

// Slots are the keys by which a job's readers and its message IDs are spread over
// Flink's subtasks. Arbitrary keys would leave a third of the subtasks with none.
//
// A job's slots are made when it first starts, and stay in its checkpoints, so the way
// in which they are made must not change. Spare ones let it go on with more subtasks.
type Slots struct {
	firstParallelism int
	spare            bool
}

// A job with spare slots has at least leastSlots, and slotsForEach for each of its
// first subtasks.
const leastSlots, slotsForEach = 16, 4

// NewSlots returns the slots of a job that starts afresh. On any runner but Flink
// there is only one.
func NewSlots(ctx context.Context) Slots {
	o := optionsOf(ctx)
	return Slots{min(max(o.FirstParallelism, 1), MaxParallelism), o.Rescalable}
}

// SlotsWith returns the slots that key belongs to.
func SlotsWith(ctx context.Context, key []byte) Slots {
	first, _, spare := bytes.Cut(key, []byte("/"))
	slots := NewSlots(ctx)
	if slots.spare = spare; spare {
		slots.firstParallelism, _ = strconv.Atoi(string(first)) // Keys wrote this number, so it parses.
	}
	return slots
}

// Keys returns the key of each slot.
func (s Slots) Keys() [][]byte {
	count, groups, prefix := s.firstParallelism, keyGroups(s.firstParallelism), ""
	if s.spare {
		count, prefix = min(max(powerOfTwo(slotsForEach*count), leastSlots), groups), strconv.Itoa(count)+"/"
	}
	keys := make([][]byte, count)
	for candidate, missing := 0, count; missing > 0; candidate++ {
		key := []byte(prefix + strconv.Itoa(candidate))
		if i := subtaskOf(key, groups, count); keys[i] == nil {
			keys[i] = key
			missing--
		}
	}
	return keys
}

func powerOfTwo(atLeast int) int { return 1 << bits.Len(uint(atLeast-1)) }

// keyGroups and subtaskOf follow Beam's FlinkKey and Flink's KeyGroupRangeAssignment.
// Should those change, the subtasks would get uneven shares, and nothing be lost.

func keyGroups(firstParallelism int) int {
	return min(max(powerOfTwo(firstParallelism+firstParallelism/2), 128), MaxParallelism)
}

func subtaskOf(key []byte, groups, parallelism int) int {
	hashCode, _ := murmur3.Sum128(append(binary.AppendUvarint(nil, uint64(len(key))), key...))
	spread := int64(int32(murmur3.Sum32(binary.LittleEndian.AppendUint32(nil, uint32(hashCode)))))
	return int(max(spread, -spread)%int64(groups)) * parallelism / groups
}
