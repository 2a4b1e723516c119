package calls

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/internal/message/outage"
)

var (
	errFlaky = errors.New("flaky")

	aMinute    = outage.Patience{Retries: 1, For: time.Minute, Backoff: 100 * time.Millisecond}
	twoRetries = outage.Patience{Retries: 2, Backoff: 100 * time.Millisecond}

	// epoch is where the fake clock starts.
	epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
)

func elapsed() time.Duration { return time.Since(epoch) }

// rig is a pool on a fake clock. Its calls' tags are their numbers.
type rig struct {
	*Group[int]
	cancel context.CancelFunc
}

// test runs fn for one number at a time. What config leaves out is as in package process.
func test(t *testing.T, config Config, fn func(ctx context.Context, n int) error, body func(*testing.T, rig)) {
	testBatches(t, config, func(ctx context.Context, batch []int) error { return fn(ctx, batch[0]) }, body)
}

func testBatches(t *testing.T, config Config, fn func(ctx context.Context, batch []int) error, body func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		config.Name, config.Concurrency, config.BatchSize = t.Name(), cmp.Or(config.Concurrency, 100), cmp.Or(config.BatchSize, 1)
		config.Timeout, config.Patience = cmp.Or(config.Timeout, time.Minute), cmp.Or(config.Patience, aMinute)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		p := NewPool(ctx, config, func(ctx context.Context, calls []*Call[int]) ([]any, error) {
			var batch []int
			for _, c := range calls {
				batch = append(batch, c.Tag)
			}
			return nil, fn(ctx, batch)
		})
		body(t, rig{p.NewGroup(), cancel})
		if err := p.Close(t.Context()); err != nil {
			t.Error(err)
		}
		time.Sleep(3 * time.Hour) // For the calls that were abandoned.
	})
}

// add adds n calls, over that many ordering keys if keys is above zero.
func (r rig) add(n, keys int) {
	for i := range n {
		c := &Call[int]{Tag: i}
		if keys > 0 {
			c.Key.Name = strconv.Itoa(i % keys)
		}
		r.Add(c)
	}
}

// stream adds n calls, one after each gap.
func (r rig) stream(n int, gap time.Duration) {
	for i := range n {
		r.Add(&Call[int]{Tag: i})
		time.Sleep(gap)
	}
}

// await returns n outcomes, or those that come within a day.
func (r rig) await(n int) (all []*Call[int]) {
	for giveUp := time.After(24 * time.Hour); len(all) < n; {
		select {
		case <-r.Changed():
		case <-giveUp:
			return all
		}
		finished, _, _ := r.Take()
		all = append(all, finished...)
	}
	return all
}

// wantFailed awaits n outcomes, of which exactly the bad ones must be failures.
func (r rig) wantFailed(t *testing.T, n int, bad func(int) bool) {
	t.Helper()
	all := r.await(n)
	if wrong := slices.DeleteFunc(slices.Clone(all), func(c *Call[int]) bool { return (c.Err != nil) == bad(c.Tag) }); len(all) != n || len(wrong) > 0 {
		t.Errorf("after %v, %d of %d have outcomes, and %d the wrong one", elapsed(), len(all), n, len(wrong))
	}
}

func none(int) bool   { return false }
func aFew(n int) bool { return n%1000 == 500 }

func errIf(fails bool) error {
	if fails {
		return errFlaky
	}
	return nil
}
