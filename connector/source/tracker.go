package source

import "math/rand/v2"

// position is the restriction of a reader. Pub/Sub has no offsets, so it only
// names the turn that comes next: each turn draws a new one for its residual. A
// reader that is given any other knows that the runner has gone back to a
// checkpoint, and has thrown away what was emitted since.
//
// A runner's drain truncates it to its negative, and later turns keep that sign.
//
// Runners checkpoint it, so its encoding must not change.
type position = int64

const (
	finished position = 0
	start    position = 1
)

func newPosition() position { return start + 1 + rand.Int64N(1<<62) }

func untruncated(at position) position { return max(at, -at) }

// tracker splits only to checkpoint: the service shares a subscription out
// among readers, so there is nothing to divide.
type tracker struct{ at position }

// TryClaim moves to the position of the next turn, which may be finished.
func (t *tracker) TryClaim(next any) bool {
	if t.at == finished {
		return false
	}
	t.at = next.(position)
	return true
}

func (t *tracker) TrySplit(fraction float64) (primary, residual any, err error) {
	if fraction > 0 || t.at == finished {
		return t.at, nil, nil
	}
	residual, t.at = t.at, finished
	return finished, residual, nil
}

func (t *tracker) GetError() error                        { return nil }
func (t *tracker) GetProgress() (done, remaining float64) { return 0, 1 }
func (t *tracker) GetRestriction() any                    { return t.at }
func (t *tracker) IsDone() bool                           { return t.at == finished }
func (t *tracker) IsBounded() bool                        { return t.at <= finished }
