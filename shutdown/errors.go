package shutdown

import (
	"errors"
	"fmt"
	"time"
)

// ErrAbandoned matches, with [errors.Is], every close that overran its budget.
var ErrAbandoned = errors.New("close abandoned")

// AbandonedError reports a close that overran its budget.
type AbandonedError struct {
	Name   string
	Waited time.Duration
	// Ended is closed when the abandoned close returns, if it ever does.
	Ended <-chan struct{}
}

func (e *AbandonedError) Error() string {
	return fmt.Sprintf("abandoned the close of %s after %v", e.Name, e.Waited.Round(time.Millisecond))
}

// Unwrap returns [ErrAbandoned].
func (e *AbandonedError) Unwrap() error { return ErrAbandoned }
