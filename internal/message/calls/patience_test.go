package calls

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/beampubsub/beampubsub/internal/message/outage"
)

// luck is seeded, and safe for concurrent use.
func luck() func() float64 {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func() float64 {
		mu.Lock()
		defer mu.Unlock()
		return random.Float64()
	}
}

func TestABadMessageIsRetriedForAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		messages int
		bad      func(int) bool
	}{
		"alone":        {1, func(int) bool { return true }},
		"spread":       {520, func(n int) bool { return n%26 == 0 }},
		"first":        {520, func(n int) bool { return n < 20 }},
		"last":         {520, func(n int) bool { return n >= 500 }},
		"two in three": {3000, func(n int) bool { return n%3 != 0 }},
		"a burst":      {1000, func(n int) bool { return n >= 100 && n < 400 }},
	} {
		t.Run(name, func(t *testing.T) {
			test(t, Config{}, func(_ context.Context, n int) error { return errIf(c.bad(n)) }, func(t *testing.T, r rig) {
				r.stream(c.messages, time.Millisecond)
				time.Sleep(time.Minute - elapsed() - time.Millisecond)
				early, _, _ := r.Take()
				for _, call := range early {
					if call.Err != nil {
						t.Fatalf("%d failed within a minute", call.Tag)
					}
				}
				if r.wantFailed(t, c.messages-len(early), c.bad); elapsed() > 90*time.Second {
					t.Errorf("the last failed after %v", elapsed())
				}
			})
		})
	}
}

func TestCallsThatFailAtRandomCostNoMessage(t *testing.T) {
	for _, share := range []float64{0.3, 0.6, 0.75, 0.95} {
		next := luck()
		test(t, Config{}, func(_ context.Context, n int) error {
			time.Sleep(10 * time.Millisecond)
			return errIf(aFew(n) || elapsed() < 20*time.Second && next() < share)
		}, func(t *testing.T, r rig) {
			r.add(6000, 0)
			if r.wantFailed(t, 6000, aFew); elapsed() > 100*time.Second {
				t.Errorf("with %v failing it took %v", share, elapsed())
			}
		})
	}
}

func TestATenantThatIsDownHoldsUpNoOther(t *testing.T) {
	for _, oneIn := range []int{10, 2} {
		var worstDelay atomic.Int64
		test(t, Config{}, func(_ context.Context, n int) error {
			if n%oneIn != 1 && !aFew(n) {
				worstDelay.Store(max(worstDelay.Load(), int64(elapsed()-time.Duration(n)*5*time.Millisecond)))
			}
			time.Sleep(10 * time.Millisecond)
			return errIf(aFew(n) || n%oneIn == 1 && elapsed() < 30*time.Second)
		}, func(t *testing.T, r rig) {
			r.stream(6000, 5*time.Millisecond)
			if r.wantFailed(t, 6000, aFew); time.Duration(worstDelay.Load()) > time.Second {
				t.Errorf("with one in %d down, another waited for %v", oneIn, time.Duration(worstDelay.Load()))
			}
		})
	}
}

func TestCallsSlowDownToARateLimitAndRecover(t *testing.T) {
	const limited = 30 * time.Second
	for _, refusalTakes := range []time.Duration{time.Millisecond, 200 * time.Millisecond} {
		for _, burst := range []int{20, 200} {
			limiter := rate.NewLimiter(200, burst)
			var allowed, refused atomic.Int64
			var lastSuccess atomic.Int64
			test(t, Config{}, func(_ context.Context, n int) error {
				if elapsed() < limited && !limiter.Allow() {
					if elapsed() > 2*time.Second { // It takes a sample or two to find the rate.
						refused.Add(1)
					}
					time.Sleep(refusalTakes)
					return errFlaky
				} else if elapsed() < limited {
					allowed.Add(1)
				}
				if time.Sleep(200 * time.Millisecond); !aFew(n) {
					lastSuccess.Store(int64(elapsed()))
				}
				return errIf(aFew(n))
			}, func(t *testing.T, r rig) {
				r.add(16_000, 0)
				r.wantFailed(t, 16_000, aFew)
				// The other 10,000 take 20 s at full speed.
				rest := time.Duration(lastSuccess.Load()) - limited
				t.Logf("%d calls allowed and %d refused; the rest took %v", allowed.Load(), refused.Load(), rest)
				if allowed.Load() < 6000*0.85 || refused.Load() > allowed.Load()/3 || rest > 26*time.Second {
					t.Errorf("with refusals of %v and bursts of %d", refusalTakes, burst)
				}
			})
		}
	}
}

func TestMessagesThatAreOnlyRefusedHardlyEverFail(t *testing.T) {
	next, limiter := luck(), rate.NewLimiter(3, 1)
	for name, refused := range map[string]func() bool{
		"a low rate limit": func() bool { return !limiter.Allow() },
		"nearly all fail":  func() bool { return elapsed() < 5*time.Minute && next() < 0.97 },
	} {
		t.Run(name, func(t *testing.T) {
			test(t, Config{}, func(_ context.Context, n int) error {
				defer time.Sleep(50 * time.Millisecond)
				return errIf(aFew(n) || refused())
			}, func(t *testing.T, r rig) {
				r.add(800, 0)
				all := r.await(800)
				failed := slices.DeleteFunc(slices.Clone(all), func(c *Call[int]) bool { return c.Err == nil })
				if len(all) != 800 || len(failed) > 16 || !slices.ContainsFunc(failed, func(c *Call[int]) bool { return aFew(c.Tag) }) {
					t.Errorf("%d have outcomes, and %d failed, of which one is bad", len(all), len(failed))
				}
			})
		})
	}
}

func TestBadMessagesDoNotSlowALaterBurst(t *testing.T) {
	for _, bad := range []int{1, 3, 20, 100} {
		for _, after := range []time.Duration{time.Second, 10 * time.Second, 50 * time.Second} {
			test(t, Config{}, func(_ context.Context, n int) error {
				time.Sleep(10 * time.Millisecond)
				return errIf(n < 0)
			}, func(t *testing.T, r rig) {
				for range bad {
					r.Add(&Call[int]{Tag: -1})
				}
				time.Sleep(after)
				r.add(5000, 0)
				if r.await(5000); elapsed()-after > time.Second {
					t.Errorf("%v after %d bad messages, a burst took %v", after, bad, elapsed()-after)
				}
			})
		}
	}
}

func TestAnOutageFailsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		add       func(rig) int
		lasts     time.Duration
		err       error
		mostCalls int32
	}{
		"a backlog":     {func(r rig) int { r.add(10_000, 0); return 10_000 }, time.Hour, errFlaky, 13_000},
		"many keys":     {func(r rig) int { r.add(10_000, 200); return 10_000 }, time.Hour, errFlaky, 3000},
		"a stream":      {func(r rig) int { r.stream(400, 200*time.Millisecond); return 400 }, time.Hour, errFlaky, 3000},
		"a trickle":     {func(r rig) int { r.stream(100, 1500*time.Millisecond); return 100 }, time.Hour, errFlaky, 3000},
		"ten messages":  {func(r rig) int { time.Sleep(time.Second); r.add(10, 0); return 10 }, 9 * time.Minute, errFlaky, 3000},
		"four keys":     {func(r rig) int { r.add(1000, 4); return 1000 }, 3 * time.Minute, errFlaky, 3000},
		"two messages":  {func(r rig) int { time.Sleep(2 * time.Second); r.add(2, 0); return 2 }, 15 * time.Minute, errFlaky, 3000},
		"a timeout":     {func(r rig) int { time.Sleep(2 * time.Second); r.add(1, 0); return 1 }, 9 * time.Minute, context.DeadlineExceeded, 3000},
		"no connection": {func(r rig) int { r.add(100, 1); return 100 }, time.Hour, &net.OpError{Op: "dial", Err: errFlaky}, 3000},
	} {
		for _, patience := range []outage.Patience{aMinute, twoRetries} {
			if patience == twoRetries && slices.Contains([]string{"four keys", "two messages", "a timeout"}, name) {
				continue // So few fail after the retries that were asked for.
			}
			t.Run(name, func(t *testing.T) {
				var calls atomic.Int32
				test(t, Config{Patience: patience}, func(context.Context, int) error {
					if time.Sleep(50 * time.Millisecond); elapsed() < time.Second || elapsed() > c.lasts {
						return nil
					}
					calls.Add(1)
					return c.err
				}, func(t *testing.T, r rig) {
					if r.wantFailed(t, c.add(r), none); calls.Load() > c.mostCalls || elapsed() > c.lasts+time.Minute {
						t.Errorf("%d calls failed, and it ended after %v", calls.Load(), elapsed())
					}
				})
			})
		}
	}
}

func TestASlowSuccessFromBeforeAnOutageDoesNotHideIt(t *testing.T) {
	test(t, Config{}, func(_ context.Context, n int) error {
		if n == 0 {
			time.Sleep(30 * time.Second)
			return nil
		}
		return errIf(elapsed() < time.Hour)
	}, func(t *testing.T, r rig) {
		r.stream(200, 10*time.Millisecond)
		r.wantFailed(t, 200, none)
	})
}

// No healthy message can come to be compared with these, so they must not wait for one for ever.
func TestABurstOfBadMessagesThatBlocksTheRestFailsInTheEnd(t *testing.T) {
	bad := func(n int) bool { return n < 40 }
	test(t, Config{}, func(_ context.Context, n int) error { return errIf(bad(n)) }, func(t *testing.T, r rig) {
		r.add(200, 40)
		if r.wantFailed(t, 200, bad); elapsed() < time.Hour {
			t.Errorf("they failed after %v, in what may be an outage", elapsed())
		}
	})
}
