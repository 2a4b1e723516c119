package registry

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// settleTime is how long a topic may still refuse a revision that it names. Google
// says that a commit takes a few minutes to have its effect.
const settleTime = 15 * time.Minute

// Rewrite is for payloads that a topic has refused, although they were written
// by its schema. It returns them as each other revision writes them, the newest
// first, where that loses nothing. unsettled is true if the topic's schema is
// changing or cannot be fetched, so that the refusal says nothing about the
// payloads.
func (c *Client) Rewrite(ctx context.Context, topic string, payloads [][]byte) (rewritten [][][]byte, unsettled bool) {
	c.mu.Lock()
	w := c.topics[topic]
	c.mu.Unlock()
	if w == nil || w.known.Load() == nil {
		return nil, false
	}
	f, err := await(ctx, c, fmt.Sprintf("fallbacks of %p", w), w.findFallbacks)
	if err != nil {
		return nil, true
	}
	for i := range f.allowed {
		if all := f.rewrite(payloads, i); all != nil && !slices.EqualFunc(all, payloads, bytes.Equal) {
			rewritten = append(rewritten, all)
		}
		if time.Since(f.allowed[i].created) > settleTime {
			break // The topic has taken this revision for long enough: no older one is needed.
		}
	}
	return rewritten, time.Since(f.changed) < settleTime
}

// fallbacks are what a topic might take in place of what it has refused.
type fallbacks struct {
	found, changed time.Time
	encoding       connector.Encoding
	used           *rivals
	allowed        []revision // Newest first.
}

// findFallbacks asks the topic for its schema now, and then reuses the answer
// for a minute.
func (w *Writing) findFallbacks() (*fallbacks, error) {
	if w.fallbacks != nil && time.Since(w.fallbacks.found) < refreshAfter && w.fallbacks.used == w.known.Load().used {
		return w.fallbacks, nil
	}
	w.asked.Store(new(time.Time))
	wanted, err := await(w.alive, w.Client, fmt.Sprintf("%p", w), w.renew)
	if err != nil {
		return nil, err
	}
	f := &fallbacks{found: time.Now(), changed: wanted.changed, encoding: wanted.Encoding, used: wanted.used}
	if wanted.Schema != nil {
		all, err := w.sharedList(wanted.settings.Schema)
		switch f.allowed = allowedBy(wanted.settings, all); {
		case errs.IsPermanent(err):
			f.allowed = wanted.used.revisions
		case err != nil:
			return nil, err
		case len(all) > 1 && len(f.allowed) > 0 && f.allowed[0].created.After(f.changed):
			f.changed = f.allowed[0].created
		}
	}
	w.fallbacks = f
	return f, nil
}

// rewrite converts the payloads to the revision f.allowed[place]. It returns
// nil if one cannot be converted, or would then be taken for a newer
// revision's.
func (f *fallbacks) rewrite(payloads [][]byte, place int) (all [][]byte) {
	target := withNewer(f.allowed, place)
	for _, data := range payloads {
		writer, others := f.used.writerOf(data, f.encoding)
		converted, err := writer.Convert(data, f.encoding, f.allowed[place].Schema)
		if others != nil || err != nil {
			return nil
		}
		if _, others = target.writerOf(converted, f.encoding); others != nil {
			return nil
		}
		all = append(all, converted)
	}
	return all
}
