package read

import (
	"cmp"
	"time"

	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
)

// On Prism and Flink a worker ends when its job fails or stops, and that
// closes the readers. Dataflow keeps a worker through retries, moves a read to
// another without a word, and drains by truncating restrictions. This file has
// a reader look after itself under such a runner.

// keptWorker is a reader's state under such a runner. The reader's turns lock guards it.
type keptWorker struct {
	// drainEnds is when a drain stops waiting for commits. It is zero before one.
	drainEnds time.Time
	// unused fires when the runner has given no turn for ParkAfter.
	unused *time.Timer
}

// runOnKeptWorker is t.run for a runner that may not end the worker in time.
func (t *turn) runOnKeptWorker() (more bool, err error) {
	if t.Truncated && t.kept.drainEnds.IsZero() {
		t.kept.drainEnds = time.Now().Add(t.bundle.Job().Budget())
		t.stop()
	}
	if t.bundle.Runner.NeedsPlan {
		return t.run()
	}
	defer t.handBackIfUnused() // Even if a later step panics through emit.
	more, err = t.run()
	more = more && (!t.Truncated || time.Now().Before(t.kept.drainEnds))
	// A subscriber keeps its failure, so the retry needs a new one. And after the
	// last turn the process may be gone before its acks are sent.
	if err != nil || !more {
		var names []string
		for _, f := range t.feeds {
			names = append(names, t.feedName(f.Name()))
		}
		worker.Retire[*feed](t.ctx, names...)
	}
	return more, err
}

// handBackIfUnused hands the reader's messages back if no turn comes for ParkAfter,
// as when the read has moved to another worker. Nothing here would commit its last
// bundles, so their messages would stay leased until MaxLease.
func (r *Reader) handBackIfUnused() {
	if r.kept.unused != nil {
		r.kept.unused.Stop()
	}
	last := r.expected
	r.kept.unused = time.AfterFunc(cmp.Or(r.ParkAfter, subscriber.DefaultParkAfter), func() {
		r.turns.Lock()
		defer r.turns.Unlock()
		for i := 0; r.expected == last && i < len(r.feeds); i++ {
			r.feeds[i].ledger.StartOver()
		}
	})
}
