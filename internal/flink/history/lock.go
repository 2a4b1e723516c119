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
	// A holder rewrites its lock file every renewal. If others see the file
	// unchanged for lockLife, its holder has died. So no two machines' clocks are
	// compared.
	//
	// Cloud Storage takes one write a second to a name. Earlier releases share
	// the lock, so lockLife must not change.
	renewal  = 3 * time.Second
	lockLife = 10 * time.Second
	// lookEvery is how often a holder checks that it still has the lock.
	lookEvery = time.Second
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
	own, err := h.acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	locked, end := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() { end(h.renew(locked, own)) })
	return locked, sync.OnceFunc(func() {
		end(nil)
		renewing.Wait()
		h.release(ctx, own)
	}), nil
}

// acquire returns the name of the file that holds the lock. It writes nothing while it sees another's.
func (h *History) acquire(ctx context.Context) (string, error) {
	sightings := map[string]sighting{}
	announce := sync.OnceFunc(func() { logs.Info("waiting for another submitter that is starting the job, or died doing so") })
	for {
		others, err := h.files.glob(ctx, "lock-*")
		if err != nil {
			return "", err
		}
		if len(others) == 0 {
			own := "lock-" + rand.Text() // Each try has a new name.
			if won, err := h.contend(ctx, own); won || err != nil {
				return own, err
			}
		}
		announce()
		for _, other := range others {
			// Ignore other errors: another contender may have removed the file, or
			// the failure may pass.
			if err := h.removeIfLapsed(ctx, other, sightings); errors.Is(err, ErrUnusable) {
				return "", err
			}
		}
		if err := gax.Sleep(ctx, lookEvery/4+mathrand.N(lookEvery/2)); err != nil {
			return "", err
		}
	}
}

func (h *History) contend(ctx context.Context, own string) (won bool, err error) {
	if err := h.files.write(ctx, own, []byte(rand.Text())); err != nil {
		return false, err
	}
	locks, err := h.files.glob(ctx, "lock-*")
	if won = err == nil && slices.Equal(locks, []string{own}); !won {
		h.release(ctx, own)
	}
	return won, err
}

// renew keeps the lock until ctx ends, or returns errLockLost.
func (h *History) renew(ctx context.Context, own string) error {
	for due := time.Now().Add(renewal); gax.Sleep(ctx, min(lookEvery, time.Until(due))) == nil; {
		// A call that hangs must leave time for another before the lock lapses.
		look, cancel := context.WithTimeout(ctx, renewal)
		found, err := h.files.glob(look, own)
		if cancel(); err == nil && len(found) == 0 {
			return errLockLost
		}
		if time.Until(due) <= 0 {
			due = time.Now().Add(renewal)
			write, cancel := context.WithDeadline(ctx, due)
			_ = h.files.write(write, own, []byte(rand.Text())) // If this fails, there are more tries before the lock lapses.
			cancel()
		}
	}
	return nil
}

func (h *History) release(ctx context.Context, own string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	_ = h.files.remove(ctx, own) // If this fails, the lock lapses by itself.
}

// A sighting is what another's lock file held, and when it counts as dead.
type sighting struct {
	content string
	lapses  time.Time
}

func (h *History) removeIfLapsed(ctx context.Context, lock string, sightings map[string]sighting) error {
	content, _ := read(ctx, h.files, lock, 64) // The file may have just been removed.
	switch last, seen := sightings[lock]; {
	case !seen || last.content != string(content):
		sightings[lock] = sighting{string(content), time.Now().Add(lockLife)}
	case time.Until(last.lapses) <= 0:
		sightings[lock] = sighting{last.content, time.Now().Add(renewal)} // Space out the tries: a removal counts toward Cloud Storage's limit on writes.
		return h.files.remove(ctx, lock)
	}
	return nil
}
