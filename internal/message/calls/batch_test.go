package calls

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

func TestABatchFillsBySizeOrByAShortWait(t *testing.T) {
	var mu sync.Mutex
	var got []string
	testBatches(t, Config{BatchSize: 100}, func(_ context.Context, batch []int) error {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, fmt.Sprint(len(batch), " after ", elapsed()))
		return nil
	}, func(t *testing.T, r rig) {
		r.add(230, 0)
		if r.await(230); !slices.Equal(got, []string{"100 after 0s", "100 after 0s", "30 after 50ms"}) {
			t.Errorf("got %q", got)
		}
	})
}

func TestABatchIsHalvedUntilTheCulpritsStandAlone(t *testing.T) {
	for _, keys := range []int{0, 1, 7} {
		for _, oneIn := range []int{1000, 100, 5} {
			for _, cause := range []error{errFlaky, &PermanentError{errFlaky}} {
				t.Run(fmt.Sprintf("%d keys, one in %d, %T", keys, oneIn, cause), func(t *testing.T) {
					n, bad := min(20*oneIn, 2000), func(n int) bool { return n%oneIn == 3 }
					var mu sync.Mutex
					var written []int
					var lastWrite time.Duration
					testBatches(t, Config{BatchSize: 500}, func(_ context.Context, batch []int) error {
						if time.Sleep(10 * time.Millisecond); slices.ContainsFunc(batch, bad) {
							return cause
						}
						mu.Lock()
						defer mu.Unlock()
						written, lastWrite = append(written, batch...), elapsed()
						return nil
					}, func(t *testing.T, r rig) {
						r.add(n, keys)
						r.wantFailed(t, n, bad)
						if len(written) != n-n/oneIn || keys == 0 && lastWrite > time.Minute {
							t.Errorf("%d were written, the last after %v", len(written), lastWrite)
						}
						for key := range keys {
							if !slices.IsSorted(slices.DeleteFunc(slices.Clone(written), func(n int) bool { return n%keys != key })) {
								t.Errorf("key %d is out of order", key)
							}
						}
					})
				})
			}
		}
	}
}

func TestAnOutageHalvesNothing(t *testing.T) {
	for cause, mostProbes := range map[error]int32{errFlaky: 80, &net.OpError{Op: "dial", Err: errFlaky}: 0} {
		var probes, halves atomic.Int32
		testBatches(t, Config{BatchSize: 100}, func(_ context.Context, batch []int) error {
			if len(batch) == 1 {
				probes.Add(1)
			} else if len(batch) < 99 {
				halves.Add(1)
			}
			if time.Sleep(10 * time.Millisecond); elapsed() < 10*time.Minute {
				return cause
			}
			return nil
		}, func(t *testing.T, r rig) {
			r.add(2000, 0)
			if r.wantFailed(t, 2000, none); halves.Load() > 0 || probes.Load() > mostProbes {
				t.Errorf("with %q there were %d halves and %d probes", cause, halves.Load(), probes.Load())
			}
		})
	}
}

func TestHalvingGoesAtFullSpeedAfterAnOutage(t *testing.T) {
	bad := func(n int) bool { return n%100 == 3 }
	testBatches(t, Config{BatchSize: 500}, func(_ context.Context, batch []int) error {
		switch time.Sleep(10 * time.Millisecond); {
		case elapsed() < time.Minute:
			return &net.OpError{Op: "dial", Err: errFlaky}
		case slices.ContainsFunc(batch, bad):
			return &PermanentError{errFlaky}
		}
		return nil
	}, func(t *testing.T, r rig) {
		r.add(1000, 0)
		if r.wantFailed(t, 1000, bad); elapsed() > time.Minute+8*time.Second { // One backoff, and a little.
			t.Errorf("it ended after %v", elapsed())
		}
	})
}

func TestRefusalsLeaveBatchesWhole(t *testing.T) {
	for _, concurrency := range []int{100, 4} {
		limiter := rate.NewLimiter(5, 1)
		testBatches(t, Config{BatchSize: 500, Concurrency: concurrency}, func(context.Context, []int) error {
			defer time.Sleep(50 * time.Millisecond)
			return errIf(!limiter.Allow())
		}, func(t *testing.T, r rig) {
			r.add(50_000, 0)
			if r.wantFailed(t, 50_000, none); elapsed() > 80*time.Second { // Whole batches need 20 s.
				t.Errorf("with %d at once it took %v", concurrency, elapsed())
			}
		})
	}
}
