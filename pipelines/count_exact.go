package pipelines

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

func init() { register.Function4x1(exactRow) }

// exactly builds the count on Flink's state, in place of receipts.
func (c Count) exactly(s beam.Scope) {
	messages := source.Read(s, c.Subscription, append(slices.Clone(c.Read), source.RemoveRedeliveries())...)
	ones := beam.WindowInto(s, window.NewFixedWindows(c.Window), beam.ParDo(s, &countKeyFn{Attribute: c.KeyAttribute, Window: c.Window}, messages))
	rows := beam.ParDo(s, exactRow, beam.CombinePerKey(s, &countSumFn{}, ones))
	sink.Write(s, c.Topic, rows, append([]sink.Option{sink.EncodeJSON()}, c.Write...)...)
}

// exactRow names a row after the group that it was made from. A group fires once
// between drains, since a late message joins a group of a later window.
func exactRow(ctx context.Context, w beam.Window, key string, count int64) CountRow {
	fired := w.(window.IntervalWindow)
	row := rowOf(fired, key, count)
	id := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", worker.Series(ctx), fired.Start.Milliseconds(), key))
	row.ID = hex.EncodeToString(id[:16])
	return row
}
