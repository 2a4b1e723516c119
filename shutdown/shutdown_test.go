package shutdown_test

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/shutdown"
)

func ExampleCloser() {
	connection := make(chan struct{})
	client := &shutdown.Closer{
		Name:     "the client",
		Graceful: func(context.Context) error { <-connection; return nil }, // Hangs, as in an outage.
		Release:  func() { close(connection) },
	}
	err := client.CloseWithin(10 * time.Millisecond)
	fmt.Println(errors.Is(err, shutdown.ErrAbandoned))
	// Output: true
}

func ExampleInOrder() {
	closer := func(name string) []*shutdown.Closer {
		return []*shutdown.Closer{{Name: name, Graceful: func(context.Context) error { fmt.Println(name); return nil }}}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	fmt.Println(shutdown.InOrder(ctx, 4*time.Second, closer("publisher"), closer("subscriber")))
	// Output:
	// publisher
	// subscriber
	// <nil>
}

// probe is a closer that counts what happens to it.
type probe struct {
	shutdown.Closer
	released          atomic.Int64
	abandoned, failed int // Not atomic: they belong to the caller's goroutine.
}

func newProbe(graceful func(context.Context) error) *probe {
	p := &probe{}
	p.Name, p.Graceful, p.Release = "probe", graceful, func() { p.released.Add(1) }
	p.OnAbandoned, p.OnFailed = func(*shutdown.AbandonedError) { p.abandoned++ }, func(error) { p.failed++ }
	return p
}

func taking(d time.Duration, err error) func(context.Context) error {
	return func(context.Context) error { <-time.After(d); return err }
}

func TestEachOutcomeIsCountedOnceAndReleasesOnce(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		graceful          func(context.Context) error
		took              time.Duration
		want              string
		abandoned, failed int
	}{
		"in time":           {taking(time.Second, nil), time.Second, "<nil>", 0, 0},
		"failed":            {taking(time.Second, broken), time.Second, "closing probe: broken", 0, 1},
		"panicked":          {func(context.Context) error { panic("oh") }, 0, "closing probe: panic: oh", 0, 1},
		"overran":           {taking(time.Minute, nil), 5 * time.Second, "abandoned the close of probe after 5s", 1, 0},
		"failed afterwards": {taking(time.Minute, broken), 5 * time.Second, "abandoned the close of probe after 5s", 1, 0},
		"gave up":           {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, 5 * time.Second, "abandoned the close of probe after 5s", 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, began := newProbe(c.graceful), time.Now()
				if err := p.CloseWithin(5 * time.Second); fmt.Sprint(err) != c.want || time.Since(began) != c.took || p.abandoned != c.abandoned {
					t.Errorf("got %v after %v, with %d abandoned", err, time.Since(began), p.abandoned)
				}
				synctest.Wait()
				released := p.released.Load()
				again := p.CloseWithin(time.Second)
				<-time.After(time.Hour)
				if again != nil || released != 1 || p.released.Load() != 1 || p.abandoned != c.abandoned || p.failed != c.failed {
					t.Errorf("closing again gave %v; %d releases, %d abandoned, %d failed", again, p.released.Load(), p.abandoned, p.failed)
				}
			})
		})
	}
}

func TestAReleaseCannotHoldUpOrCrashTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, began := shutdown.Closer{Release: func() { <-time.After(time.Minute); panic("oh") }}, time.Now()
		if err := c.CloseWithin(time.Hour); err != nil || time.Since(began) != 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		<-time.After(time.Hour)
	})
}

func TestAHungFirstGroupLeavesTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, healthy := newProbe(taking(time.Minute, nil)), newProbe(taking(7*time.Second, nil))
		a, b := newProbe(taking(1900*time.Millisecond, nil)), newProbe(taking(1900*time.Millisecond, nil))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		began := time.Now()
		err := shutdown.InOrder(ctx, 2*time.Second, []*shutdown.Closer{&hung.Closer, &healthy.Closer}, []*shutdown.Closer{&a.Closer, &b.Closer})
		if !errors.Is(err, shutdown.ErrAbandoned) || time.Since(began) != 9900*time.Millisecond || hung.abandoned != 1 || healthy.abandoned+a.abandoned+b.abandoned != 0 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		<-time.After(time.Hour)
	})
}

func TestTheGoroutineLeftBehindIsLabelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	stuck := make(chan struct{})
	c := shutdown.Closer{Name: "the stuck client", Graceful: func(context.Context) error { cancel(); <-stuck; return nil }}
	abandoned, _ := errors.AsType[*shutdown.AbandonedError](c.Close(ctx))
	var profile strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil || !strings.Contains(profile.String(), `"shutdown":"the stuck client"`) {
		t.Errorf("got %v and %s", err, &profile)
	}
	close(stuck)
	<-abandoned.Ended
}
