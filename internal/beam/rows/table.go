package rows

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/metrics"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/read/progress"
)

// Steps describes the steps of a pipeline that come behind a grouping, have state or are Retriable, by their transform IDs.
type Steps map[string]Step

// A Step is one of [Steps].
type Step struct {
	// Grouped says that the step is behind a grouping, and Frame describes the
	// last such grouping.
	Grouped bool
	Frame   Frame
	// Sealed says that only an element with a stamp is a row. Others come from a FinishBundle, with no window.
	Sealed bool
	// Reads are the numbers of the recorded reads that reach the step, and Join
	// is the number of their join.
	Reads []int
	Join  int
	// Name is set if the step has state. It stays the same in the next build of
	// the program.
	Name string
	// Keeps is for how long after an element's time its message can stay unacked.
	Keeps mtime.Time
	// NotesLateTimers says that the step uses [LateTimers].
	NotesLateTimers bool
	// Retriable says that the step is fused with the removal of redeliveries, and
	// may be given an element again after an error.
	Retriable bool `json:",omitempty"`
}

// A Table is what the steps of a job need to name its rows.
type Table struct {
	Steps Steps
	// Record is nil on Flink.
	Record *progress.Record `json:"-"`
	// ID is the part of the rows that no recorded read reaches. A restart makes
	// those rows again, whole.
	ID string
}

type tableKey struct{}

// Attach returns the context for the workers of t's job.
func (t *Table) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, tableKey{}, t)
}

// TableOf returns the table of a DoFn's job. It is nil unless the job is on Prism, or is an exact one on Flink.
func TableOf(ctx context.Context) *Table {
	t, _ := ctx.Value(tableKey{}).(*Table)
	return t
}

// Row is documented as sink.Row.
type Row struct {
	WindowStart, WindowEnd time.Time
	Part                   string
	Version                int64
}

const versionAttribute = "window_version"

var attributes = [...]string{"window_start", "window_end", "window_part", versionAttribute}

// values are those of the row's attributes. The first two are empty in the global window.
func (r Row) values() (values [len(attributes)]string) {
	if !r.WindowEnd.IsZero() {
		values[0], values[1] = r.WindowStart.Format(time.RFC3339Nano), r.WindowEnd.Format(time.RFC3339Nano)
	}
	values[2], values[3] = r.Part, strconv.FormatInt(r.Version, 10)
	return values
}

// A Namer names the rows that one step gets. It is for the goroutine that runs the step.
type Namer struct {
	table *Table
	Step

	// The last row that was named, since the rows of a bundle mostly have the
	// same name.
	window typex.Window
	pane   typex.PaneInfo
	row    Row
	// only has the last row's attributes. Messages with none of their own share
	// this map.
	only map[string]string
}

// NamerOf returns the namer of the DoFn that was given ctx, or nil if no row reaches it.
func NamerOf(ctx context.Context) *Namer {
	if t := TableOf(ctx); t != nil {
		if step := t.Steps[metrics.GetTransformID(ctx)]; step.Grouped {
			return &Namer{table: t, Step: step}
		}
	}
	return nil
}

// Name returns the identity of an element, if that is a row. The row may be
// written as soon as Name returns, since its part is in the record by then.
func (n *Namer) Name(w typex.Window, pane typex.PaneInfo) (_ Row, isRow bool) {
	if n.window != nil && pane == n.pane && w.Equals(n.window) {
		return n.row, true
	}
	stamp, own := n.Frame.RowOf(w, pane)
	if stamp.Flags&OfMessage != 0 || n.Sealed && !own {
		return Row{}, false
	}
	row := Row{Part: n.table.ID}
	if len(n.Reads) > 0 {
		row.Part = n.table.Record.Part(n.Join, stamp.Taken, n.Frame.Accumulates)
	}
	if own {
		row.Part += "-" + strconv.FormatInt(int64(stamp.Taken), 36)
	}
	if stamp.Flags&Versioned != 0 {
		row.Version = stamp.Detail
	} else {
		n.addDetail(&row, stamp)
	}
	if bounds, ok := w.(window.IntervalWindow); ok {
		row.WindowStart, row.WindowEnd = bounds.Start.ToTime().UTC(), bounds.End.ToTime().UTC()
	}
	n.window, n.pane, n.row, n.only = w, pane, row, nil
	return row, true
}

// addDetail completes a row's part, and gives it its version.
func (n *Namer) addDetail(row *Row, stamp Stamp) {
	if stamp.origin() != 0 {
		row.Part += "-" + strconv.FormatInt(stamp.origin(), 36)
	}
	if !n.Frame.Accumulates && stamp.index() > 0 {
		row.Part += "." + strconv.FormatInt(stamp.index(), 36)
	}
	if n.table.Record == nil {
		row.Version = nextVersion()
	} else if row.Version = n.table.Record.Epoch() << indexBits; n.Frame.Accumulates {
		row.Version += stamp.index()
	}
}

var lastVersion atomic.Int64

// nextVersion returns a row's version on Flink, where no count of a job's
// attempts survives a failure. It is the clock in microseconds, and never the
// same twice.
func nextVersion() int64 {
	for {
		last := lastVersion.Load()
		if next := max(last+1, time.Now().UnixMicro()); lastVersion.CompareAndSwap(last, next) {
			return next
		}
	}
}

// Stamp gives m the attributes of its row, in place of any of the same names.
// It replaces m's map, which may be shared, and never writes to it.
func (n *Namer) Stamp(w typex.Window, pane typex.PaneInfo, m *connector.Message) {
	row, isRow := n.Name(w, pane)
	if !isRow {
		return
	}
	if n.only == nil {
		n.only = map[string]string{}
		for i, value := range row.values() {
			if value != "" {
				n.only[attributes[i]] = value
			}
		}
	}
	if len(m.Attributes) == 0 {
		m.Attributes = n.only
		return
	}
	m.Attributes = maps.Clone(m.Attributes)
	delete(m.Attributes, attributes[0])
	delete(m.Attributes, attributes[1])
	maps.Copy(m.Attributes, n.only)
}

// AddFields returns a row's JSON object with the row's attributes added as
// fields. A field that the object already has is kept, and JSON that is no
// object is returned as it is.
func (n *Namer) AddFields(w typex.Window, pane typex.PaneInfo, object []byte) []byte {
	row, isRow := n.Name(w, pane)
	if !isRow || !bytes.HasPrefix(object, []byte("{")) {
		return object
	}
	var own map[string]json.RawMessage
	if bytes.Contains(object, []byte(`"window_`)) {
		_ = json.Unmarshal(object, &own) // An encoder has just made it, so it is valid.
	}
	fields := bytes.Clone(object[:len(object)-1])
	for i, value := range row.values() {
		if value == "" || own[attributes[i]] != nil {
			continue
		}
		if len(fields) > 1 {
			fields = append(fields, ',')
		}
		if attributes[i] != versionAttribute {
			value = strconv.Quote(value)
		}
		fields = fmt.Appendf(fields, "%q:%s", attributes[i], value)
	}
	return append(fields, '}')
}
