package calls

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

var errFlaky = errors.New("flaky")

// rig is a pool on a fake clock. Its calls' tags are their numbers, as are their messages' IDs.
type rig struct {
	*Group[int]
	cancel context.CancelFunc
	began  time.Time
}

func test(t *testing.T, config Config, fn func(ctx context.Context, n int) error, body func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		config.Name, config.Backoff = t.Name(), 100*time.Millisecond
		if config.Timeout == 0 {
			config.Timeout = time.Minute
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p := NewPool[int](ctx, config, func(ctx context.Context, m connector.Message) (any, error) {
			n, _ := strconv.Atoi(m.ID)
			defer clear(m.Data)
			return n, fn(ctx, n)
		})
		body(t, rig{p.NewGroup(), cancel, time.Now()})
		if err := p.Close(t.Context()); err != nil {
			t.Error(err)
		}
	})
}

// add adds n messages, over that many ordering keys if keys is above zero.
func (r rig) add(n, keys int) {
	for i := range n {
		m := connector.Message{ID: strconv.Itoa(i), Data: []byte("data")}
		if keys > 0 {
			m.OrderingKey = strconv.Itoa(i % keys)
		}
		r.Add(&Call[int]{Message: m, Tag: i})
	}
}

func (r rig) await(n int) (all []*Call[int]) {
	for len(all) < n {
		<-r.Changed()
		finished, _ := r.Take()
		all = append(all, finished...)
	}
	return all
}

func failed(all []*Call[int]) (numbers []int) {
	for _, c := range all {
		if c.Err != nil {
			numbers = append(numbers, c.Tag)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func TestCallsFillTheConcurrencyAndKeepToTheRate(t *testing.T) {
	for spacing, want := range map[time.Duration]time.Duration{0: 500 * time.Millisecond, 10 * time.Millisecond: 10040 * time.Millisecond} {
		test(t, Config{Concurrency: 100, Spacing: spacing}, func(context.Context, int) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}, func(t *testing.T, r rig) {
			r.add(1000, 0)
			if r.await(1000); time.Since(r.began) != want {
				t.Errorf("with a spacing of %v it took %v", spacing, time.Since(r.began))
			}
		})
	}
}

func TestAKeyIsCalledOneAtATimeAndInOrderThroughRetries(t *testing.T) {
	const keys = 7
	var mu sync.Mutex
	random, busy, latest := rand.New(rand.NewPCG(1, 2)), map[int]bool{}, map[int]int{}
	test(t, Config{Concurrency: 5, Retries: 20}, func(_ context.Context, n int) error {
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
	test(t, Config{Concurrency: 10, Retries: 2, Timeout: time.Second}, func(ctx context.Context, n int) error {
		switch try := tries[n].Add(1); {
		case n == 0, n == 6 && try < 3:
			return errFlaky
		case n == 1:
			panic("boom")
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
		want := map[int]string{0: "3 flaky", 1: "3 panic: boom", 2: "3 context deadline", 3: "3 the call did not return", 4: "1 wrapped", 5: "1 the message is filtered", 6: "3 <nil>"}
		for _, c := range r.await(100) {
			got := fmt.Sprint(tries[c.Tag].Load(), " ", c.Err)
			if !strings.HasPrefix(got, want[c.Tag]) || c.Tag > 6 && got != "1 <nil>" || string(c.Message.Data) != "data" {
				t.Errorf("message %d, %q, has the tries and error %s", c.Tag, c.Message.Data, got)
			}
		}
	})
}

func TestADependencyThatIsDownForAMinuteFailsNextToNothing(t *testing.T) {
	for keys, most := range map[int]int{0: 0, 1: 2, 20: 0, 200: 0} {
		var began time.Time
		var callsWhileDown atomic.Int32
		test(t, Config{Concurrency: 100, Retries: 2}, func(context.Context, int) error {
			time.Sleep(50 * time.Millisecond)
			if at := time.Since(began); at > time.Second && at < 61*time.Second {
				callsWhileDown.Add(1)
				return errFlaky
			}
			return nil
		}, func(t *testing.T, r rig) {
			began = r.began
			r.add(10_000, keys)
			// At full speed it would make 120,000 calls.
			if got := failed(r.await(10_000)); len(got) > most || callsWhileDown.Load() > 3500 {
				t.Errorf("over %d keys, %d failed, after %d calls during the outage", keys, len(got), callsWhileDown.Load())
			}
		})
	}
}

// No healthy message can come to be compared with these, so they must not wait for one.
func TestABurstOfBadMessagesThatBlocksTheRestFailsInTheEnd(t *testing.T) {
	const bad = 40
	for name, add := range map[string]func(rig) (n int){
		"each at the head of a key": func(r rig) int { r.add(5*bad, bad); return 5 * bad },
		"in a bundle that waits": func(r rig) int {
			for i := range bad {
				r.Add(&Call[int]{Message: connector.Message{ID: strconv.Itoa(i)}, Tag: i, Awaited: true})
			}
			return bad
		},
	} {
		test(t, Config{Concurrency: 100, Retries: 2}, func(_ context.Context, n int) error {
			if n < bad {
				return errFlaky
			}
			return nil
		}, func(t *testing.T, r rig) {
			n := add(r)
			time.Sleep(110 * time.Second)
			if early, _ := r.Take(); len(early) > 0 {
				t.Errorf("%s: %d failed in what may be a short outage", name, len(early))
			}
			time.Sleep(4 * time.Minute)
			if all, _ := r.Take(); len(all) != n || len(failed(all)) != bad {
				t.Errorf("%s: %d of %d are finished, and %d failed", name, len(all), n, len(failed(all)))
			}
		})
	}
}

func TestAnOutageOfAnHourFailsFewOrNone(t *testing.T) {
	for name, c := range map[string]struct {
		messages, keys, most int
		err                  error
	}{
		"with no keys":   {1000, 0, 0, errFlaky},
		"over many keys": {1000, 100, 30, errFlaky},
		"with no table":  {3, 0, 0, fmt.Errorf("rates %w", ErrNoTable)},
	} {
		test(t, Config{Concurrency: 100, Retries: 2}, func(context.Context, int) error {
			time.Sleep(10 * time.Second)
			return c.err
		}, func(t *testing.T, r rig) {
			r.add(c.messages, c.keys)
			time.Sleep(time.Hour)
			if all, _ := r.Take(); len(all) > c.most {
				t.Errorf("%s: %d failed", name, len(all))
			}
		})
	}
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
		if finished, left := r.Take(); len(finished) != 1 || finished[0].Tag != 1 || left.Unfinished != 5 || left.Running != 0 {
			t.Errorf("got %v, and %+v", finished, left)
		}
	})
}
