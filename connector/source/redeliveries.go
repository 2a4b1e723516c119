package source

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read"
)

func init() {
	beam.RegisterType(reflect.TypeFor[shardFn]())
	register.Emitter3[beam.EventTime, []byte, coders.Batch]()
	beam.RegisterType(reflect.TypeFor[redeliveryFn]())
}

// RemoveRedeliveries makes [Read] emit each message once, across readers,
// failures and restarts. It keeps message IDs, or the values of the
// [IDAttribute], in Beam's state for the [DuplicateHorizon], so that they are
// checkpointed together with whatever is made from the messages.
//
// It needs a named job on Flink (see pipelines.Flink), and makes a stop keep
// the job's state. It costs a shuffle, which does not keep the order of a key.
// Each later grouping then waits for a checkpoint before it goes on, so a
// failure can repeat what is written from a group, but never change it.
func RemoveRedeliveries() Option {
	return Option{"RemoveRedeliveries", func(cfg *config) error { cfg.RemoveRedeliveries = true; return nil }}
}

// maxBatchBytes keeps a batch far below the runner's limit on one element.
const maxBatchBytes = 1 << 20

func removeRedeliveries(s beam.Scope, fn *readFn, messages beam.PCollection) beam.PCollection {
	s = s.Scope("RemoveRedeliveries")
	return beam.ParDo(s, &redeliveryFn{
		Key: fn.Key, Attribute: fn.Config.IDAttribute, Horizon: fn.Config.DuplicateHorizon,
		Even: state.MakeBagState[[]byte]("even"), Odd: state.MakeBagState[[]byte]("odd"),
	}, beam.ParDo(s, &shardFn{Attribute: fn.Config.IDAttribute}, messages))
}

// shardFn gathers a bundle's messages into a batch for each shard of the IDs.
// There is one shard in each subtask, and no more, since each batch costs two
// calls to the runner. Checkpoints depend on which shard an ID has.
type shardFn struct {
	Attribute string

	shards []shard
}

type shard struct {
	key   []byte
	batch coders.Batch
	bytes int
}

func (fn *shardFn) StartBundle(ctx context.Context, _ func(beam.EventTime, []byte, coders.Batch)) {
	if fn.shards == nil {
		for _, key := range worker.ReaderKeys(ctx) {
			fn.shards = append(fn.shards, shard{key: key})
		}
	}
	for i := range fn.shards {
		fn.shards[i].clear() // of what a failed bundle has left
	}
}

func (fn *shardFn) ProcessElement(at beam.EventTime, m connector.Message, emit func(beam.EventTime, []byte, coders.Batch)) {
	id := dedupe.IDOf(&m, fn.Attribute)
	s := &fn.shards[binary.BigEndian.Uint64(id[:])%uint64(len(fn.shards))]
	s.batch.Messages, s.batch.Times = append(s.batch.Messages, m), append(s.batch.Times, at.Milliseconds())
	if s.bytes += len(m.Data); s.bytes >= maxBatchBytes {
		s.flush(emit)
	}
}

func (fn *shardFn) FinishBundle(emit func(beam.EventTime, []byte, coders.Batch)) {
	for i := range fn.shards {
		fn.shards[i].flush(emit)
	}
}

func (s *shard) flush(emit func(beam.EventTime, []byte, coders.Batch)) {
	if len(s.batch.Messages) > 0 {
		emit(beam.EventTime(slices.Min(s.batch.Times)), s.key, s.batch)
	}
	s.clear()
}

func (s *shard) clear() { *s = shard{key: s.key} }

// redeliveryFn emits the messages that its shard has not seen. It reads the
// shard's state once after each start of its task, and then only adds to it.
type redeliveryFn struct {
	Key, Attribute string
	Horizon        time.Duration
	// Even and Odd are the two volumes of a [dedupe.Journal].
	Even, Odd state.Bag[[]byte]
}

// RemovesRedeliveries implements [ackplan.Deduplicator].
func (*redeliveryFn) RemovesRedeliveries() {}

func (fn *redeliveryFn) ProcessElement(ctx context.Context, stored state.Provider, shardKey []byte, batch coders.Batch, emit func(beam.EventTime, connector.Message)) error {
	journal, err := fn.journalOf(ctx, stored, shardKey)
	if err != nil {
		return worker.Fail(err)
	}
	if journal.Advance(time.Now(), fn.Horizon) {
		if err := fn.volumes()[journal.Volume()].Clear(stored); err != nil {
			return worker.Fail(err)
		}
	}
	bundle := worker.BundleOf(ctx)
	for i, m := range batch.Messages {
		if journal.Seen(dedupe.IDOf(&m, fn.Attribute)) {
			metrics.ForSource(m.Subscription).Duplicates.Inc()
			read.DuplicateCount.Inc(ctx, 1)
			continue
		}
		bundle.Subscription = m.Subscription
		emit(beam.EventTime(batch.Times[i]), m)
	}
	if entry := journal.Entry(); entry != nil {
		return worker.Fail(fn.volumes()[journal.Volume()].Add(stored, entry))
	}
	return nil
}

func (fn *redeliveryFn) volumes() [2]*state.Bag[[]byte] {
	return [2]*state.Bag[[]byte]{&fn.Even, &fn.Odd}
}

func (fn *redeliveryFn) journalOf(ctx context.Context, stored state.Provider, shardKey []byte) (*dedupe.Journal, error) {
	// Another runner may retry a bundle, or move a key, and so change the state behind the journal.
	if worker.Series(ctx) == "" {
		return nil, errs.Permanent(errors.New("source.RemoveRedeliveries needs a named job on Flink: give --runner flink and --job_name, or pipelines.OnFlink with a JobName"))
	}
	b := worker.BundleOf(ctx)
	restored := worker.Shared[*dedupe.Journal](b, fn.Key+"/"+b.Task()+"/"+string(shardKey))
	if *restored != nil {
		return *restored, nil
	}
	journal := dedupe.NewJournal()
	for _, volume := range fn.volumes() {
		entries, _, err := volume.Read(stored)
		if err != nil {
			return nil, fmt.Errorf("reading the stored message IDs: %w", err)
		}
		for _, entry := range entries {
			if err := journal.Restore(entry); err != nil {
				return nil, errs.Permanent(err)
			}
		}
	}
	*restored = journal
	return journal, nil
}
