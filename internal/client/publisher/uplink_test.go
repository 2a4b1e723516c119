package publisher

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// narrowLink carries so many bytes a second to the broker, and looks out for outages.
type narrowLink struct {
	rate, carried, outages atomic.Int64
}

type narrowConn struct {
	net.Conn
	link *narrowLink
}

func (c narrowConn) Write(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / time.Duration(c.link.rate.Load()))
	c.link.carried.Add(int64(len(p)))
	c.link.outages.Add(int64(len(health.Outages())))
	return c.Conn.Write(p)
}

func (f *fixture) openNarrow(bytesPerSecond int64) (*Publisher, *narrowLink) {
	listener, link := bufconn.Listen(1<<16), new(narrowLink)
	link.rate.Store(bytesPerSecond)
	f.Serve(listener)
	p, err := open(f.config, &dial.Meter{Dial: func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := listener.DialContext(ctx)
		return narrowConn{conn, link}, err
	}}, nil)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(p.Release)
	return p, link
}

// expectFullUse publishes, and demands that the link carried that and little
// else, all of the time, without an outage.
func (f *fixture) expectFullUse(p *Publisher, link *narrowLink, count, size int) {
	f.t.Helper()
	began, carried, published := time.Now(), link.carried.Load(), f.TopicStats(topic).Published
	if err := publish(f.t.Context(), p, slices.Repeat([][]byte{make([]byte, size)}, count)...); err != nil {
		f.t.Fatal(err)
	}
	carried, published = link.carried.Load()-carried, f.TopicStats(topic).Published-published
	use := float64(count*size) / float64(link.rate.Load()) / time.Since(began).Seconds()
	if use < 0.95 || published != count || link.outages.Load() > 0 {
		f.t.Errorf("%d messages of %d bytes at %d bytes a second: %d published, %d bytes carried, %.0f%% of the link used, an outage seen %d times",
			count, size, link.rate.Load(), published, carried, 100*use, link.outages.Load())
	}
}

func allowance() float64 { return metrics.Value(metrics.ForSink(topic).Allowance) }

func TestANarrowLinkOnlySlowsTheSink(t *testing.T) {
	for _, c := range []struct{ rate, count, size int }{
		{250_000, 4000, 10_000},
		{20_000, 3000, 1000},
		{500_000, 1, 9_900_000},
		{50_000, 2, 9_900_000}, // Each takes longer than the delivery timeout.
	} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			p, link := f.openNarrow(int64(c.rate))
			f.expectFullUse(p, link, c.count, c.size)
			if c.size < c.rate && allowance() > float64(4*c.rate) {
				t.Errorf("at %d bytes a second %v bytes may wait, which a stop could not publish", c.rate, allowance())
			}
		})
	}
}

func TestTheAllowanceFollowsTheLinkDownAndUp(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		p, link := f.openNarrow(1)
		for _, phase := range []struct {
			rate        int64
			least, most float64
		}{{50e6, DefaultBudget, DefaultBudget}, {200_000, 100_000, 600_000}, {50e6, DefaultBudget, DefaultBudget}} {
			link.rate.Store(phase.rate)
			f.expectFullUse(p, link, 400, 100_000)
			if got := allowance(); got < phase.least || got > phase.most {
				t.Errorf("at %d bytes a second the allowance is %v", phase.rate, got)
			}
		}
	})
}

func TestASlowServiceIsNotTakenForANarrowLink(t *testing.T) {
	for _, size := range []int{10_000, 2_000_000} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			f.config.Budget = 8 << 20
			f.Inject(broker.Rule{Method: broker.Publish, Delay: 2800 * time.Millisecond})
			p, _ := f.openNarrow(1e9)
			if err := publish(t.Context(), p, slices.Repeat([][]byte{make([]byte, size)}, 24e6/size)...); err != nil || allowance() < 6<<20 {
				t.Errorf("with messages of %d bytes the allowance is %v: %v", size, allowance(), err)
			}
		})
	}
}

func TestCallsThatKeepGoingOutDoNotHideAnOutage(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		f.config.DeliveryTimeout = 30 * time.Second
		p, _ := f.openNarrow(10e6)
		f.expectPublished(p, "before")
		f.Inject(broker.Rule{Method: broker.Publish, Hang: true})
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() {
				began := time.Now()
				expectError(t, publish(t.Context(), p, make([]byte, 5000)), false, "within 30s")
				if took := time.Since(began); took > 31*time.Second {
					t.Errorf("the delivery timeout came after %v", took)
				}
			})
			time.Sleep(400 * time.Millisecond)
			if i == 8 && len(health.Outages()) != 1 {
				t.Error("no outage is reported")
			}
		}
		calls.Wait()
	})
}
