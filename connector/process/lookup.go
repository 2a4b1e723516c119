package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"
	"github.com/googleapis/gax-go/v2"

	"github.com/beampubsub/beampubsub/internal/beam/coders"
	"github.com/beampubsub/beampubsub/internal/beam/worker"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/message/outage"
	"github.com/beampubsub/beampubsub/internal/message/recovered"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/residue"
)

const (
	// firstLoadRetry is the longest wait between loads while there is no table at all.
	firstLoadRetry = time.Second
	// shortestLoadTimeout keeps a short interval from cutting every load short.
	shortestLoadTimeout = time.Minute
)

// Lookup is a table that each worker loads for itself, and loads again at an
// interval. It stands in for a side input that changes, which neither Prism nor Flink can give.
//
// Keep it in a variable, or in an exported field of a DoFn or a [Caller].
type Lookup[T any] struct{ spec lookupSpec }

type lookupSpec struct {
	Load     coders.Ref
	From     string
	Interval time.Duration
}

// NewLookup returns a table that load makes. from is passed to it, and says
// where the table is, as a path, a URL or a query does. A load that fails, or
// takes longer than both the interval and a minute, leaves the old table in use.
//
// load may be any function that [Map] could take. NewLookup panics if it is nil
// or the interval is not above zero.
func NewLookup[T any](load func(ctx context.Context, from string) (T, error), from string, interval time.Duration) Lookup[T] {
	switch {
	case load == nil:
		panic("process.NewLookup: the function is nil")
	case interval <= 0:
		panic(fmt.Sprintf("process.NewLookup: the interval %v must be above zero", interval))
	}
	return Lookup[T]{lookupSpec{coders.RefTo(load), from, interval}}
}

// Get returns the latest table, which callers share and must not change. ctx is
// that of a DoFn or of a call. The first Get on a worker waits for the load, and
// there is an error only while no load has succeeded. A call that returns or wraps
// that error is tried again, and its message never fails for it.
func (l Lookup[T]) Get(ctx context.Context) (table T, err error) {
	if l.spec.Load.Key == "" {
		return table, errs.Permanent(errors.New("a process.Lookup is the zero value: make it with process.NewLookup, and export the field that holds it"))
	}
	b, err := worker.Current(ctx)
	if err != nil {
		return table, err
	}
	opened := worker.Shared[atomic.Pointer[loader[T]]](b, l.spec.Load.Key) // Cached, since this costs each call far less than worker.Open.
	ld := opened.Load()
	if ld == nil {
		ld, err = worker.Open(ctx, l.spec.Load.Key, residue.Lookup, l.spec.Load.Label, func() (*loader[T], error) { return startLoader[T](ctx, l.spec) })
		if err != nil {
			return table, err
		}
		opened.Store(ld)
	}
	if ld.latest.Load() == nil {
		select {
		case <-ld.tried:
		case <-ctx.Done():
			return table, context.Cause(ctx)
		}
	}
	latest := ld.latest.Load()
	return latest.table, latest.err
}

// MarshalJSON lets l travel to workers in a field.
func (l Lookup[T]) MarshalJSON() ([]byte, error) { return json.Marshal(l.spec) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (l *Lookup[T]) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &l.spec) }

// loader keeps one worker's copy of a table fresh.
type loader[T any] struct {
	spec   lookupSpec
	load   func(context.Context, string) (T, error)
	latest atomic.Pointer[loaded[T]]
	// tried is closed after the first load, and ended after the last.
	tried, ended chan struct{}
	cancel       context.CancelFunc
}

// loaded is a table and when it was loaded, or why there is none yet.
type loaded[T any] struct {
	table T
	at    time.Time
	err   error
}

func startLoader[T any](ctx context.Context, spec lookupSpec) (*loader[T], error) {
	load, err := spec.Load.FindFunc(reflect.TypeFor[T](), reflectx.Context, reflectx.String)
	if err != nil {
		return nil, errs.Permanent(fmt.Errorf("process.Lookup: %w", err))
	}
	ld := &loader[T]{spec: spec, load: load.(func(context.Context, string) (T, error)), tried: make(chan struct{}), ended: make(chan struct{})}
	ctx, ld.cancel = context.WithCancel(worker.Outlasting(ctx))
	go ld.run(ctx)
	return ld, nil
}

func (ld *loader[T]) run(ctx context.Context) {
	defer close(ld.ended)
	m := metrics.ForLookup(ld.spec.Load.Label)
	defer m.Age.Track(func() (at time.Time) {
		if latest := ld.latest.Load(); latest != nil {
			at = latest.at
		}
		return at
	})()
	var good, failing bool
	var stale status.Flag
	defer stale.Lower()
	for first := true; ; first = false {
		table, err := ld.loadOnce(ctx)
		switch {
		case err == nil:
			good = true
			stale.Lower()
			ld.latest.Store(&loaded[T]{table: table, at: time.Now()})
		case !good:
			ld.latest.Store(&loaded[T]{err: fmt.Errorf("%s %w: %w", ld.spec.Load.Label, outage.ErrNotReady, err)})
		}
		if err != nil && ctx.Err() == nil {
			m.LoadFailures.Inc()
			stale.Raise(status.Problem{Kind: status.Retrying, What: fmt.Sprintf("The lookup table of %s does not load, and is being retried. The last error: %s", ld.spec.Load.Label, status.Quote(err))})
			if !failing {
				logs.Warn("a lookup table did not load, and will be tried again", "function", ld.spec.Load.Label, "error", fmt.Sprintf("%.300v", err))
			}
		}
		if failing = err != nil; first {
			close(ld.tried)
		}
		wait := ld.spec.Interval
		if !good {
			wait = min(wait, firstLoadRetry)
		}
		if gax.Sleep(ctx, wait) != nil {
			return
		}
	}
}

func (ld *loader[T]) loadOnce(ctx context.Context) (table T, err error) {
	ctx, cancel := context.WithTimeout(ctx, max(ld.spec.Interval, shortestLoadTimeout))
	defer cancel()
	defer recovered.Into(&err, "")
	return ld.load(ctx, ld.spec.From)
}

// Close implements [worker.Client].
func (ld *loader[T]) Close(ctx context.Context) error {
	ld.cancel()
	select {
	case <-ld.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Release implements [worker.Client].
func (ld *loader[T]) Release() { ld.cancel() }
