package pipelines

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/internal/beam/dofn"
	"github.com/beampubsub/beampubsub/internal/beam/rows"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
)

// The names of these steps, and the types between them, identify a count's state in Flink's checkpoints.
func init() {
	dofn.Register(func(fn *countKeyFn) func(beam.PaneInfo, beam.EventTime, connector.Message, func(string, int64)) {
		return fn.ProcessElement
	}, register.Function4x0)
	register.Emitter2[string, int64]()
	register.Combiner1[int64](&countSumFn{})
	dofn.Register(func(fn *countRowFn) func(context.Context, beam.PaneInfo, beam.Window, string, int64, func(CountRow)) {
		return fn.ProcessElement
	}, register.Function6x0)
	register.Emitter1[CountRow]()
}

// escape begins a grouping key that says more than the user's key does. What
// follows is the start of the message's own window, a space, and the user's key.
const escape = "\x00"

// countKeyFn gives a message the key that it is counted under.
type countKeyFn struct {
	Attribute string
	Window    time.Duration

	tally *tally // nil unless the runner keeps its state in this process
	// announced is the group of the last element that this bundle emitted for the tally.
	announced group
}

// KeepsOwnWindows implements ackplan.WindowKeeper.
func (*countKeyFn) KeepsOwnWindows() {}

func (fn *countKeyFn) StartBundle(ctx context.Context, _ func(string, int64)) {
	fn.announced, fn.tally = group{start: mtime.MaxTimestamp}, tallyOf(ctx)
}

func (fn *countKeyFn) ProcessElement(pane beam.PaneInfo, at beam.EventTime, m connector.Message, emit func(string, int64)) {
	key, current, own := m.Attributes[fn.Attribute], fn.start(at), fn.start(mtime.FromTime(m.EventTime))
	if own != current || strings.HasPrefix(key, escape) {
		key = escape + strconv.FormatInt(int64(own), 10) + " " + key
	}
	if fn.tally == nil {
		emit(key, 1)
		return
	}
	stamp, _ := rows.StampOf(pane)
	frame := rows.Frame{Size: mtime.FromDuration(fn.Window), Fused: true}
	g := group{current, frame.Release(current+frame.Size-1, at, stamp.Taken, stamp.Flags&rows.Hurried != 0)}
	if fn.tally.add(g, key); fn.announced != g { // One element from each bundle makes the window fire.
		fn.announced = g
		emit("", 0)
	}
}

func (fn *countKeyFn) start(t mtime.Time) mtime.Time { return t - t%mtime.FromDuration(fn.Window) }

type countSumFn struct{}

func (*countSumFn) MergeAccumulators(a, b int64) int64 { return a + b }

type countRowFn struct{ WithID bool }

func (fn *countRowFn) ProcessElement(ctx context.Context, pane beam.PaneInfo, w beam.Window, key string, count int64, emit func(CountRow)) {
	bounds, tally := w.(window.IntervalWindow), tallyOf(ctx)
	name, _ := sink.RowOf(ctx, w, pane)
	named := func(key string, count int64) CountRow {
		row := rowOf(bounds, key, count)
		row.WindowPart, row.WindowVersion = name.Part, name.Version
		if fn.WithID || tally == nil && name.Part != "" {
			// In a job whose rows have no parts, the series stands in. Each window
			// and key then fires once in a series, since a late message is grouped in
			// a later window.
			id := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", cmp.Or(name.Part, worker.Series(ctx)), bounds.Start.Milliseconds(), key))
			row.ID = hex.EncodeToString(id[:16])
		}
		return row
	}
	if tally == nil {
		emit(named(key, count))
		return
	}
	stamp, _ := rows.Frame{}.RowOf(w, pane)
	for key, count := range tally.take(group{bounds.Start, stamp.Taken}) {
		emit(named(key, *count))
	}
}

func rowOf(w window.IntervalWindow, key string, count int64) CountRow {
	start := w.Start
	if escaped, ok := strings.CutPrefix(key, escape); ok {
		own, usersKey, found := strings.Cut(escaped, " ")
		if millis, err := strconv.ParseInt(own, 10, 64); found && err == nil {
			start, key = mtime.Time(millis), usersKey
		}
	}
	return CountRow{Key: key, WindowStart: start.ToTime().UTC(), WindowEnd: (start + w.End - w.Start).ToTime().UTC(), Count: count}
}

// tally holds the counts of open windows on Prism, whose own grouping takes
// some kilobytes a key. Prism's grouping then sees only one key, and serves
// only to say when a window has closed. The counts are no less safe: Prism
// keeps its state in this process too, and a failed bundle ends the job and its
// tally.
type tally struct {
	mu      sync.Mutex
	windows map[group]map[string]*int64
}

// A group is the rows of one window that are released at one time.
type group struct{ start, release mtime.Time }

func tallyOf(ctx context.Context) *tally {
	if b := worker.BundleOf(ctx); b != nil && b.Runner.CommitsToMemory {
		return worker.SharedBy(b, "", func() *tally { return &tally{windows: map[group]map[string]*int64{}} })
	}
	return nil
}

func (t *tally) add(g group, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := t.windows[g]
	if counts == nil {
		counts = map[string]*int64{}
		t.windows[g] = counts
	}
	count := counts[key]
	if count == nil {
		count = new(int64)
		counts[strings.Clone(key)] = count // The key may be a part of a larger string, which must not be kept alive.
	}
	*count++
}

func (t *tally) take(g group) map[string]*int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	defer delete(t.windows, g)
	return t.windows[g]
}
