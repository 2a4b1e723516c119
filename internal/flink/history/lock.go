package history

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/logs"
)

const (
	// A holder rewrites its lock file every renewal. One that others see unchanged
	// for lockLife has died. So no two clocks are compared.
	renewal  = time.Second
	lockLife = 10 * time.Second
	// removeTimeout keeps storage that hangs from holding up a stop.
	removeTimeout = 500 * time.Millisecond
)

var errLockLost = errors.New("another submitter took over the start of the job while this one was stalled")

// Lock waits until no other submitter is starting the job. The context that it
// returns ends if the lock is lost.
//
// Object stores have no locks in Beam's interface to them, but their lists are
// up to date. So each contender writes a file, and wins if it then sees no other.
func (h *History) Lock(ctx context.Context) (locked context.Context, unlock func(), err error) {
	own := "lock-" + rand.Text()
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
		defer cancel()
		_ = h.files.remove(ctx, own) // It lapses anyway.
	}
	sightings := map[string]sighting{}
	announce := sync.OnceFunc(func() { logs.Info("waiting for another submitter that is starting the job, or died doing so") })
	for {
		if err := h.files.write(ctx, own, []byte(rand.Text())); err != nil {
			return nil, nil, err
		}
		locks, err := h.files.glob(ctx, "lock-*")
		if err == nil && slices.Equal(locks, []string{own}) {
			break
		}
		if remove(); err != nil {
			return nil, nil, err
		}
		announce()
		for _, other := range slices.DeleteFunc(locks, func(lock string) bool { return lock == own }) {
			h.removeIfLapsed(ctx, other, sightings)
		}
		if err := gax.Sleep(ctx, renewal/4+mathrand.N(renewal/2)); err != nil {
			return nil, nil, err
		}
	}

	locked, end := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for gax.Sleep(locked, renewal) == nil {
			if found, err := h.files.glob(locked, own); err == nil && len(found) == 0 {
				end(errLockLost)
				return
			}
			_ = h.files.write(locked, own, []byte(rand.Text())) // There are more tries before it lapses.
		}
	})
	return locked, sync.OnceFunc(func() {
		end(nil)
		renewing.Wait()
		remove()
	}), nil
}

// A sighting is what another's lock file held, and since when.
type sighting struct {
	content string
	since   time.Time
}

func (h *History) removeIfLapsed(ctx context.Context, lock string, sightings map[string]sighting) {
	content, _ := read(ctx, h.files, lock, 64) // It may have just gone.
	switch last, seen := sightings[lock]; {
	case !seen || last.content != string(content):
		sightings[lock] = sighting{string(content), time.Now()}
	case time.Since(last.since) >= lockLife:
		_ = h.files.remove(ctx, lock) // Another contender may have.
	}
}
