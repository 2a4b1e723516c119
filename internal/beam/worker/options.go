package worker

import (
	"context"
	"encoding/binary"
	"math/bits"
	"strconv"

	"github.com/twmb/murmur3"
)

// Options are what a runner tells a worker of its job.
type Options struct {
	// Parallelism is the number of subtasks on Flink.
	Parallelism int
	// Series is the value of [Series].
	Series string
	// ForeignStreams are the transform IDs of endless steps that are not ours, such as a periodic.Impulse.
	ForeignStreams []string
}

type optionsKey struct{}

// Attach returns the context for a harness of a job with these options.
func (o Options) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, optionsKey{}, o)
}

func optionsOf(ctx context.Context) Options {
	o, _ := ctx.Value(optionsKey{}).(Options)
	return o
}

// Series identifies a named job's state: it is the same through every restart
// and resume, and new after a drain. It is empty for any other job.
func Series(ctx context.Context) string { return optionsOf(ctx).Series }

// Task identifies the subtask that runs the bundle. Flink gives a restarted one
// a new ID, so what is cached under it is never older than Beam's state.
func (b *Bundle) Task() string { return b.task }

// MaxParallelism is Flink's limit.
const MaxParallelism = 1 << 15

// ReaderKeys returns one element for each of the job's subtasks, and one in all
// on Prism. Flink runs a splittable DoFn where its element's hash falls, so
// arbitrary elements would leave a third of the subtasks with none. Checkpoints
// keep message IDs under these keys too, so they must not change.
func ReaderKeys(ctx context.Context) [][]byte {
	keys := make([][]byte, min(max(optionsOf(ctx).Parallelism, 1), MaxParallelism))
	for candidate, missing := 0, len(keys); missing > 0; candidate++ {
		key := []byte(strconv.Itoa(candidate))
		if i := subtaskOf(key, len(keys)); keys[i] == nil {
			keys[i] = key
			missing--
		}
	}
	return keys
}

// subtaskOf follows Beam's FlinkKey and Flink's KeyGroupRangeAssignment. Should
// they change, some readers would share a subtask, and nothing be lost.
func subtaskOf(key []byte, parallelism int) int {
	groups := min(max(1<<bits.Len(uint(parallelism+parallelism/2-1)), 128), MaxParallelism)
	hashCode, _ := murmur3.Sum128(append(binary.AppendUvarint(nil, uint64(len(key))), key...))
	spread := int64(int32(murmur3.Sum32(binary.LittleEndian.AppendUint32(nil, uint32(hashCode)))))
	return int(max(spread, -spread)%int64(groups)) * parallelism / groups
}
