package source

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/state"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/cespare/xxhash/v2"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/emitter"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/publisher"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/read"
	"github.com/beampubsub/beampubsub/internal/read/quarantine"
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
// It needs Flink, where it costs a shuffle. Messages on their way to a grouping or
// to state get this by default. The option gives it to all that follows the read.
func RemoveRedeliveries() Option {
	return Option{"RemoveRedeliveries", func(cfg *config) error { cfg.RemoveRedeliveries = true; return nil }}
}

// maxBatchBytes keeps a batch far below the runner's limit on one element.
const maxBatchBytes = 1 << 20

// WithoutRedeliveries implements [ackplan.Source].
func (fn *readFn) WithoutRedeliveries(s beam.Scope, messages beam.PCollection) beam.PCollection {
	s, cfg := s.Scope("RemoveRedeliveries"), &fn.Config
	return beam.ParDo(s, &redeliveryFn{
		Key: fn.Key, Attribute: cfg.IDAttribute, Horizon: cfg.DuplicateHorizon, Connection: cfg.Connection, DeadLetterTopic: cfg.DeadLetterTopic,
		Even: state.MakeBagState[[]byte]("even"), Odd: state.MakeBagState[[]byte]("odd"),
	}, beam.ParDo(s, &shardFn{Attribute: cfg.IDAttribute}, messages))
}

// shardFn gathers a bundle's messages into a batch for each shard of the IDs.
// There are only as many shards as [worker.Slots], since each batch costs two
// calls to the runner.
type shardFn struct {
	Attribute string

	shards []shard
	exact  bool
}

type shard struct {
	key   []byte
	batch coders.Batch
	bytes int
}

func (fn *shardFn) StartBundle(func(beam.EventTime, []byte, coders.Batch)) {
	for i := range fn.shards {
		fn.shards[i].clear() // A failed bundle may have left messages.
	}
}

func (fn *shardFn) ProcessElement(ctx context.Context, pane beam.PaneInfo, at beam.EventTime, m connector.Message, emit func(beam.EventTime, []byte, coders.Batch)) {
	if fn.shards == nil {
		fn.makeShards(ctx)
	}
	s := &fn.shards[fn.hashOf(&m)%uint64(len(fn.shards))]
	s.batch.Messages = append(s.batch.Messages, coders.Placed{Message: m, At: at.Milliseconds(), Index: pane.Index, NonSpeculativeIndex: pane.NonSpeculativeIndex})
	if s.bytes += len(m.Data); s.bytes >= maxBatchBytes {
		s.flush(emit)
	}
}

func (fn *shardFn) makeShards(ctx context.Context) {
	slot := *slotOfTurn(worker.BundleOf(ctx))
	slots := worker.SlotsWith(ctx, slot)
	// slot is nil if this step is not fused with the read. Flink fuses none with
	// a read whose messages also go straight into a shuffle.
	if fn.exact = rows.TableOf(ctx) != nil; fn.exact && slot == nil {
		slots = worker.NewSlots(ctx)
	}
	for _, key := range slots.Keys() {
		fn.shards = append(fn.shards, shard{key: key})
	}
}

// hashOf chooses a message's shard. Checkpoints depend on it.
func (fn *shardFn) hashOf(m *connector.Message) uint64 {
	if !fn.exact { // Keep to the shards of older releases, whose checkpoints have the IDs.
		id := dedupe.UndatedIDOf(m, fn.Attribute)
		return binary.BigEndian.Uint64(id[:])
	}
	// The messages of an ordering key stay together, and so in order.
	return xxhash.Sum64String(cmp.Or(m.OrderingKey, m.Attributes[fn.Attribute], m.ID))
}

func (fn *shardFn) FinishBundle(emit func(beam.EventTime, []byte, coders.Batch)) {
	for i := range fn.shards {
		fn.shards[i].flush(emit)
	}
}

func (s *shard) flush(emit func(beam.EventTime, []byte, coders.Batch)) {
	if len(s.batch.Messages) > 0 {
		emit(beam.EventTime(s.batch.Messages[0].At), s.key, s.batch)
	}
	s.clear()
}

func (s *shard) clear() { *s = shard{key: s.key} }

// redeliveryFn emits the messages that its shard has not seen. It reads the
// shard's state once after each start of its task, and then only adds to it.
type redeliveryFn struct {
	Key, Attribute  string
	Horizon         time.Duration
	Connection      connector.Connection
	DeadLetterTopic string
	// Even and Odd are the two volumes of a [dedupe.Journal].
	Even, Odd state.Bag[[]byte]
}

// RemovesRedeliveries implements [ackplan.Deduplicator].
func (*redeliveryFn) RemovesRedeliveries() {}

func (fn *redeliveryFn) ProcessElement(ctx context.Context, stored state.Provider, shardKey []byte, batch coders.Batch, emit messageOutput) error {
	journal, err := fn.journalOf(ctx, stored, shardKey)
	if err != nil {
		return worker.Fail(err)
	}
	if journal.Advance(time.Now(), fn.Horizon) {
		if err := fn.volumes()[journal.Volume()].Clear(stored); err != nil {
			return worker.Fail(err)
		}
	}
	bundle, exact := worker.BundleOf(ctx), rows.TableOf(ctx) != nil
	fresh := slices.DeleteFunc(batch.Messages, func(p coders.Placed) bool {
		m := &p.Message
		seen := !exact && journal.Has(dedupe.UndatedIDOf(m, fn.Attribute))
		seen = journal.Seen(dedupe.IDOf(m, fn.Attribute)) || seen
		if seen {
			metrics.ForSource(m.Subscription).Duplicates.Inc()
			read.DuplicateCount.Inc(ctx, 1)
			worker.Shared[sync.Once](bundle, fn.Key).Do(func() {
				logs.Info("messages came again that the job has counted, as after a failure or a stop, and are not counted twice; if a seek was to replay them, drain the job and seek again",
					"subscription", m.Subscription, "first", m.ID)
			})
		}
		return seen
	})
	pane, guard := emitter.PaneOf(bundle), fn.quarantine(bundle)
	for i := range fresh {
		p := &fresh[i]
		if bundle.Subscription, *pane = p.Message.Subscription, typex.NoFiringPane(); exact {
			*pane = typex.PaneInfo{Timing: typex.PaneOnTime, Index: p.Index, NonSpeculativeIndex: p.NonSpeculativeIndex}
		}
		if err := guard.Pass(ctx, &p.Message, func() { emit(beam.EventTime(p.At), p.Message) }); err != nil {
			return err
		}
	}
	if entry := journal.Entry(); entry != nil {
		return worker.Fail(fn.volumes()[journal.Volume()].Add(stored, entry))
	}
	return nil
}

func (fn *redeliveryFn) FinishBundle(ctx context.Context, _ messageOutput) error {
	return fn.quarantine(worker.BundleOf(ctx)).Finish(ctx)
}

func (fn *redeliveryFn) quarantine(b *worker.Bundle) *quarantine.Behind {
	return quarantine.BehindOf(b, fn.Key, publisher.Config{Connection: fn.Connection, Topic: fn.DeadLetterTopic})
}

func (fn *redeliveryFn) volumes() [2]*state.Bag[[]byte] {
	return [2]*state.Bag[[]byte]{&fn.Even, &fn.Odd}
}

func (fn *redeliveryFn) journalOf(ctx context.Context, stored state.Provider, shardKey []byte) (*dedupe.Journal, error) {
	// Any runner but Flink may retry a bundle or move a key, and so change the
	// stored state without the journal in memory knowing.
	if worker.Series(ctx) == "" {
		return nil, errs.Permanent(errors.New("source.RemoveRedeliveries needs Flink: give --runner flink, or pipelines.OnFlink"))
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
