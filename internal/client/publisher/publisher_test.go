package publisher

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/test/bufconn"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/client/health"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

const (
	topic        = "projects/p/topics/out"
	subscription = "projects/p/subscriptions/out"
)

// endpoints gives each test an address that has never answered. None is dialed.
var endpoints atomic.Int32

type fixture struct {
	*broker.Broker
	t      *testing.T
	config Config
}

func inFakeTime(t *testing.T, test func(*testing.T, *fixture)) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	synctest.Test(t, func(t *testing.T) {
		defer health.BeginRun()()
		f := &fixture{Broker: broker.New(), t: t}
		f.config = Config{Topic: topic, Connection: connector.Connection{Emulator: fmt.Sprint("127.0.0.1:", endpoints.Add(1))}}
		t.Cleanup(f.Close)
		if err := f.CreateTopic(topic); err != nil {
			t.Fatal(err)
		}
		if err := f.CreateSubscription(&pubsubpb.Subscription{Name: subscription, Topic: topic}); err != nil {
			t.Fatal(err)
		}
		test(t, f)
	})
}

func (f *fixture) open(options ...grpc.DialOption) *Publisher {
	p, err := Open(f.config, append([]grpc.DialOption{f.DialOption()}, options...)...)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(p.Release)
	return p
}

func publish(ctx context.Context, p *Publisher, data ...[]byte) error {
	b := p.Begin(accumulator.Wants{})
	defer b.End()
	for _, d := range data {
		if err := b.Append(ctx, &connector.Message{Data: d}, nil, nil); err != nil {
			return err
		}
	}
	return b.Wait(ctx)
}

func (f *fixture) expectPublished(p *Publisher, payload string) {
	f.t.Helper()
	if err := publish(f.t.Context(), p, []byte(payload)); err != nil {
		f.t.Error(err)
	}
}

func expectError(t *testing.T, err error, permanent bool, part string) {
	t.Helper()
	if err == nil || errs.IsPermanent(err) != permanent || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v; want %q, with permanent=%v", err, part, permanent)
	}
}

func TestEveryRetryableCodeIsRetried(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		for _, code := range []codes.Code{codes.Unavailable, codes.Internal, codes.Aborted, codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.ResourceExhausted} {
			f.Inject(broker.Rule{Method: broker.Publish, Refuse: code, Times: 1})
		}
		f.expectPublished(f.open(), "a")
		if calls, published := f.Calls(broker.Publish), f.TopicStats(topic).Published; calls != 8 || published != 1 {
			t.Errorf("%d calls published %d", calls, published)
		}
	})
}

func TestAWrongAddressShowsWithinTenSeconds(t *testing.T) {
	for name, use := range map[string]func(context.Context, *Publisher) error{
		"check":   func(ctx context.Context, p *Publisher) error { return p.Check(ctx) },
		"publish": func(ctx context.Context, p *Publisher) error { return publish(ctx, p, []byte("a")) },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, f *fixture) {
				defer f.Silence().Heal()
				began := time.Now()
				expectError(t, use(t.Context(), f.open()), true, f.config.Connection.Emulator+" does not answer")
				if took := time.Since(began); took > 10*time.Second {
					t.Errorf("took %v", took)
				}
			})
		})
	}
}

func TestAnOutageAtARestartIsNotAWrongAddress(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		f.expectPublished(f.open(), "before")
		defer f.Silence().Heal()
		restarted := f.open()
		if err := restarted.Check(t.Context()); err != nil {
			t.Error(err)
		}
		expectError(t, publish(t.Context(), restarted, []byte("a")), false, "within 2m0s")
	})
}

func TestAnOutageShowsWithinSecondsAndABlipDoesNot(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		expectOutages := func(want int) {
			t.Helper()
			time.Sleep(4 * time.Second)
			if got := health.Outages(); len(got) != want {
				t.Errorf("outages: %v", got)
			}
		}
		p := f.open()
		f.Inject(broker.Rule{Method: broker.Publish, Refuse: codes.Unavailable, Times: 2})
		f.expectPublished(p, "blip")
		expectOutages(0)

		hang := f.Inject(broker.Rule{Method: broker.Publish, Hang: true})
		go f.expectPublished(p, "outage")
		expectOutages(1)
		hang.Heal()
		expectOutages(0)
	})
}

// halfOpen is a connection whose peer can vanish without a word.
type halfOpen struct {
	net.Conn
	gone *atomic.Bool
}

func (c halfOpen) Write(p []byte) (int, error) {
	if c.gone.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestAHalfOpenConnectionIsReplaced(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		listener := bufconn.Listen(1 << 16)
		f.Serve(listener)
		var latest atomic.Pointer[atomic.Bool]
		p := f.open(grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			conn, err := listener.DialContext(ctx)
			latest.Store(new(atomic.Bool))
			return halfOpen{conn, latest.Load()}, err
		}))
		f.expectPublished(p, "before")
		latest.Load().Store(true)
		began := time.Now()
		f.expectPublished(p, "after")
		if took := time.Since(began); took > 11*time.Second {
			t.Errorf("took %v", took)
		}
	})
}

func TestATopicThatCannotBeCreatedNamesThePermission(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		f.LeastRoles()
		f.config.Topic, f.config.CreateTopics = "projects/p/topics/absent", true
		expectError(t, publish(t.Context(), f.open(), []byte("a")), true, "pubsub.topics.create")
	})
}

// wiretap sees the latest request as it leaves.
type wiretap struct {
	routing []string
	payload stats.OutPayload
}

func (w *wiretap) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (w *wiretap) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (w *wiretap) HandleConn(context.Context, stats.ConnStats)                       {}

func (w *wiretap) HandleRPC(ctx context.Context, event stats.RPCStats) {
	if payload, ok := event.(*stats.OutPayload); ok {
		headers, _ := metadata.FromOutgoingContext(ctx)
		w.routing, w.payload = headers.Get("x-goog-request-params"), *payload
	}
}

func TestRequestsAreRoutedAndCompressedOnRequest(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		for _, f.config.Gzip = range []bool{false, true} {
			var tap wiretap
			f.expectPublished(f.open(grpc.WithStatsHandler(&tap)), strings.Repeat("a", 5000))
			if compressed := tap.payload.CompressedLength < 500; compressed != f.config.Gzip {
				t.Errorf("with gzip=%v, %d bytes were sent", f.config.Gzip, tap.payload.CompressedLength)
			}
			if want := []string{"topic=" + url.QueryEscape(topic)}; !slices.Equal(tap.routing, want) {
				t.Errorf("routed by %q, want %q", tap.routing, want)
			}
		}
	})
}

// Each attempt hands gRPC the same chunks, and gRPC frees its share each time.
func TestARetriedRequestArrivesWhole(t *testing.T) {
	inFakeTime(t, func(t *testing.T, f *fixture) {
		f.Inject(broker.Rule{Method: broker.Publish, Hang: true, Times: 2})
		var want [][]byte
		for i := range byte(200) {
			want = append(want, bytes.Repeat([]byte{i}, 8000+int(i)))
		}
		if err := publish(t.Context(), f.open(), want...); err != nil {
			t.Fatal(err)
		}
		got, err := f.Receive(t.Context(), subscription, len(want))
		slices.SortFunc(got, func(a, b connector.Message) int { return len(a.Data) - len(b.Data) })
		if !slices.EqualFunc(got, want, func(m connector.Message, data []byte) bool { return bytes.Equal(m.Data, data) }) {
			t.Errorf("the messages changed, or are missing: %v", err)
		}
	})
}
