package format

import (
	"errors"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// Period selects messages by their publish times. From is included and To is
// not, and a zero time leaves that end open.
type Period struct{ From, To time.Time }

// ErrNoPublishTime is the error for a record whose time is needed and missing.
var ErrNoPublishTime = errors.New("the record has no publish time")

// IsEmpty reports whether no time is in p.
func (p Period) IsEmpty() bool { return !p.To.IsZero() && !p.From.Before(p.To) }

// Holds reports whether m was published in p. It does not guess for a message
// without a time.
func (p Period) Holds(m *connector.Message) (bool, error) {
	switch {
	case p.From.IsZero() && p.To.IsZero():
		return true, nil
	case m.PublishTime.IsZero():
		return false, ErrNoPublishTime
	}
	return !m.PublishTime.Before(p.From) && (p.To.IsZero() || m.PublishTime.Before(p.To)), nil
}
