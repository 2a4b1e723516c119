// Package rows gives each row of a grouping one place and one name, however late
// its messages are, and however often it is made.
//
// A message carries in its pane a [Stamp]: the watermark under which it was taken.
// Just before a grouping, a window that this watermark has closed is stretched to
// end there, so the runner sees no late data. Just after, it is cut back, and
// the row is stamped with that time, which names its part. Package ackplan adds those steps.
package rows

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"
)

// A Stamp travels in an element's pane, which Beam passes from step to step.
type Stamp struct {
	// Taken is a watermark that no step ahead has passed. For a row it is the time of its release.
	Taken mtime.Time
	Flags
	// Detail is a hash of the message, or a row's origin and index: see [RowStamp].
	Detail int64
}

// Flags say what a stamp is on.
type Flags int64

// The flags. A row's stamp can have only Versioned.
const (
	OfMessage   Flags = 1 << iota
	Hurried           // The message is written as soon as it can be, as a part of its open windows.
	DropsIfLate       // The message is dropped from windows whose allowed lateness is over.
	Repeat            // The message was counted before, and is only for the read's own bundle.
	Versioned         // The stamp is a row's, and Detail is the row's version.

	flagBits = 8
	// DetailMask has the bits that a Detail may use.
	DetailMask = 1<<(63-flagBits) - 1
	// stamped is added to a pane's index, and sets it apart from any that a runner gives.
	stamped = 1 << 56
)

// Pane returns a pane that carries s. An early one has no room for Flags or Detail.
func (s Stamp) Pane(timing typex.PaneTiming) typex.PaneInfo {
	pane := typex.PaneInfo{Timing: timing, Index: stamped + int64(s.Taken), NonSpeculativeIndex: s.Detail<<flagBits | int64(s.Flags)}
	if timing == typex.PaneEarly {
		pane.NonSpeculativeIndex = -1
	}
	return pane
}

// StampOf returns the stamp that a pane carries, if any.
func StampOf(pane typex.PaneInfo) (_ Stamp, found bool) {
	if pane.Index < stamped/2 {
		return Stamp{Taken: mtime.MinTimestamp}, false
	}
	rest := max(pane.NonSpeculativeIndex, 0)
	return Stamp{mtime.Time(pane.Index - stamped), Flags(rest & (1<<flagBits - 1)), rest >> flagBits}, true
}

// indexBits is the room for the number of an accumulating pane, in a stamp and in a version.
const indexBits = 22

// RowStamp returns the stamp of a row. index counts the panes of its window.
func RowStamp(release mtime.Time, index int64) Stamp {
	return Stamp{Taken: release, Detail: min(index, 1<<indexBits-1)}
}

// From adds to a row's stamp the window that it is about to lose, so that the rows of two such windows stay apart.
func (s Stamp) From(w typex.Window) Stamp {
	if s.Flags&Versioned == 0 && s.origin() == 0 { // A versioned row needs none: it is on time, so its release tells its window.
		s.Detail |= (int64(w.MaxTimestamp())<<1 | 1) << indexBits & DetailMask
	}
	return s
}

func (s Stamp) index() int64  { return s.Detail & (1<<indexBits - 1) }
func (s Stamp) origin() int64 { return s.Detail >> indexBits }
