package calls

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsFillTheConcurrencyAndKeepToTheRate(t *testing.T) {
	for spacing, want := range map[time.Duration]time.Duration{0: 500 * time.Millisecond, 10 * time.Millisecond: 10040 * time.Millisecond} {
		test(t, Config{Concurrency: 100, Spacing: spacing}, func(context.Context, int) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}, func(t *testing.T, r rig) {
			r.add(1000, 0)
			if r.await(1000); elapsed() != want {
				t.Errorf("with a spacing of %v it took %v", spacing, elapsed())
			}
		})
	}
}

func TestAKeyIsCalledOneAtATimeAndInOrderThroughRetries(t *testing.T) {
	const keys = 7
	var mu sync.Mutex
	random, busy, latest := rand.New(rand.NewPCG(1, 2)), map[int]bool{}, map[int]int{}
	test(t, Config{Concurrency: 5}, func(_ context.Context, n int) error {
		mu.Lock()
		defer mu.Unlock()
		if busy[n%keys] || n < latest[n%keys] {
			t.Errorf("%d is called during or after %d", n, latest[n%keys])
		}
		busy[n%keys], latest[n%keys] = true, n
		takes, fails := time.Duration(random.IntN(1e8)), random.IntN(4) == 0
		mu.Unlock()
		time.Sleep(takes)
		mu.Lock()
		if busy[n%keys] = false; fails {
			return errFlaky
		}
		return nil
	}, func(t *testing.T, r rig) {
		r.add(700, keys)
		count := map[int]int{}
		for _, c := range r.await(700) {
			key := c.Tag % keys
			if c.Err != nil || c.Tag/keys != count[key] {
				t.Fatalf("outcome %d of key %d is of message %d: %v", count[key], key, c.Tag, c.Err)
			}
			count[key]++
		}
	})
}

func TestEachKindOfFaultCostsItsOwnMessage(t *testing.T) {
	var tries [100]atomic.Int32
	test(t, Config{Concurrency: 10, Patience: twoRetries, Timeout: time.Second}, func(ctx context.Context, n int) error {
		switch try := tries[n].Add(1); {
		case n == 0, n == 6 && try < 3:
			return errFlaky
		case n == 2:
			<-ctx.Done()
			return ctx.Err()
		case n == 3:
			time.Sleep(time.Minute)
		case n == 4:
			return fmt.Errorf("wrapped: %w", &PermanentError{errFlaky})
		case n == 5:
			return ErrSkip
		}
		time.Sleep(time.Second / 2)
		return nil
	}, func(t *testing.T, r rig) {
		r.add(100, 0)
		want := map[int]string{0: "3 flaky", 2: "3 context deadline", 3: "3 the call did not return", 4: "1 wrapped", 5: "1 <nil>", 6: "3 <nil>"}
		for _, c := range r.await(100) {
			got := fmt.Sprint(tries[c.Tag].Load(), " ", c.Err)
			if !strings.HasPrefix(got, want[c.Tag]) || c.Tag > 6 && got != "1 <nil>" {
				t.Errorf("message %d has the tries and error %s", c.Tag, got)
			}
		}
	})
}

func TestAHaltedOrCancelledCallHasNoOutcomeNorDoesItsKeyGoOn(t *testing.T) {
	test(t, Config{Concurrency: 10}, func(ctx context.Context, n int) error {
		if n == 0 {
			<-ctx.Done()
			return &PermanentError{ctx.Err()}
		}
		time.Sleep(time.Second)
		return nil
	}, func(t *testing.T, r rig) {
		r.add(6, 2)
		r.Halt()
		time.Sleep(10 * time.Second)
		r.cancel()
		synctest.Wait()
		if finished, left, _ := r.Take(); len(finished) != 1 || finished[0].Tag != 1 || left.Unfinished != 5 || left.Running != 0 {
			t.Errorf("got %v, and %+v", finished, left)
		}
	})
}

func TestCallsThatNeverReturnHoldUpNoOther(t *testing.T) {
	hangs := func(n int) bool { return n%100 == 0 }
	var lastSuccess atomic.Int64
	test(t, Config{Timeout: time.Second}, func(_ context.Context, n int) error {
		if hangs(n) {
			time.Sleep(time.Hour)
			return errFlaky
		}
		lastSuccess.Store(int64(elapsed()))
		return nil
	}, func(t *testing.T, r rig) {
		r.stream(30_000, time.Millisecond)
		defer func() {
			if before := elapsed(); r.pool.Close(t.Context()) != nil || elapsed() > before {
				t.Error("the close waited for calls that were abandoned")
			}
		}()
		if r.wantFailed(t, 30_000, hangs); time.Duration(lastSuccess.Load()) > 40*time.Second || elapsed() > 4*time.Minute {
			t.Errorf("the last success came after %v, and the last failure after %v", time.Duration(lastSuccess.Load()), elapsed())
		}
	})
}

func TestWhatNeverReturnsIsBounded(t *testing.T) {
	var started atomic.Int32
	test(t, Config{Timeout: time.Second, Concurrency: 5000}, func(_ context.Context, n int) error {
		if n%2 == 0 {
			started.Add(1)
			time.Sleep(2 * time.Hour)
		}
		return nil
	}, func(t *testing.T, r rig) {
		r.add(40_000, 0)
		time.Sleep(time.Hour)
		if _, _, err := r.Take(); err == nil || !strings.Contains(err.Error(), "never returned") || started.Load() > mostAbandoned+5000 {
			t.Errorf("got %v, with %d calls that hang", err, started.Load())
		}
	})
}
