package subscriber

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// link joins a subscriber to its broker in memory.
type link struct {
	// bytesPerSecond, if set, slows what the subscriber receives.
	bytesPerSecond atomic.Int64
	// uplinkBytesPerSecond slows what it sends, which queues as in a socket.
	uplinkBytesPerSecond atomic.Int64
}

func (l *link) to(b *broker.Broker) grpc.DialOption {
	listener := bufconn.Listen(1 << 20)
	b.Serve(slowListener{listener, &l.uplinkBytesPerSecond})
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := listener.DialContext(ctx)
		return slowConn{conn, &l.bytesPerSecond}, err
	})
}

type slowListener struct {
	net.Listener
	bytesPerSecond *atomic.Int64
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return slowConn{conn, l.bytesPerSecond}, err
}

type slowConn struct {
	net.Conn
	bytesPerSecond *atomic.Int64
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if rate := c.bytesPerSecond.Load(); rate > 0 {
		<-time.After(time.Duration(n) * time.Second / time.Duration(rate))
	}
	return n, err
}

func TestALargeMessageOnASlowLinkIsNeitherAnOutageNorQuiet(t *testing.T) {
	withRig(t, Config{}, nil, func(r *rig) {
		r.link.bytesPerSecond.Store(500_000)
		r.readFor(3 * time.Second)
		r.must(r.broker.Publish(t.Context(), topic, connector.Message{Data: make([]byte, 9_900_000)}))
		for began := time.Now(); r.stats().Acked == 0 && !t.Failed(); {
			r.readFor(time.Second)
			r.want(!r.inOutage() && r.quiet() == 0, "no outage and no quiet")
			r.want(time.Since(began) < time.Minute, "an ack, though the first lease ends on the way")
		}
		r.want(r.stats().StreamsOpened == 1, "one stream")
	})
}

func TestExtensionsNeitherFillANarrowUplinkNorPassForAnOutage(t *testing.T) {
	const messages = 6000
	// The lower rate is what a sink leaves of the higher.
	for _, bytesPerSecond := range []int64{250_000, 125_000} {
		withRig(t, Config{}, nil, func(r *rig) {
			r.readFor(3 * time.Second)
			r.link.uplinkBytesPerSecond.Store(bytesPerSecond)
			r.publish(messages)
			r.takeAll()
			watch := func(d time.Duration) broker.Stats {
				for end := time.Now().Add(d); time.Now().Before(end) && !t.Failed(); {
					r.pass(tick)
					r.want(!r.inOutage(), "no outage")
				}
				return r.stats()
			}
			// Leases may run out before the link is known to be narrow.
			early, late := watch(time.Minute), watch(2*time.Minute)
			r.want(late.StreamsOpened == 1 && late.Expired == early.Expired, "one stream, and the leases kept")
			r.want(early.Extended <= 5*messages, "few extensions")

			r.broker.Silence()
			r.pass(redialAfter + tick)
			r.want(r.inOutage(), "a real outage, however much is being sent")
		})
	}
}

// limitedTo stands for a service that lets a stream hold fewer messages than asked.
func limitedTo(messages int64) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return limitedStream{stream, messages}, err
	})}
}

type limitedStream struct {
	grpc.ClientStream
	messages int64
}

func (s limitedStream) SendMsg(m any) error {
	request := m.(*pubsubpb.StreamingPullRequest)
	request.MaxOutstandingMessages = min(request.MaxOutstandingMessages, s.messages)
	return s.ClientStream.SendMsg(m)
}

// holdFor reads and holds for d, and calls each after every tick.
func (r *rig) holdFor(d time.Duration, each func(messages int)) (held []*Lease, messages int) {
	r.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); {
		leases, n := r.takeAll()
		held, messages = append(held, r.Hold(leases...)...), messages+n
		if each != nil {
			each(messages)
		}
	}
	return held, messages
}

func TestALowerLimitOfTheServiceIsNotQuiet(t *testing.T) {
	for _, limit := range []int{3, 100} {
		withRig(t, Config{DialOptions: limitedTo(int64(limit))}, nil, func(r *rig) {
			all := 12*limit + 1
			r.publish(all)
			_, messages := r.holdFor(20*time.Second, func(messages int) {
				r.want(messages == all || r.quiet() == 0, "no quiet before the last message")
			})
			r.want(messages == all && r.quiet() > 0 && r.stats().Redelivered == 0, "all held, and then quiet")
			opened := r.stats().StreamsOpened
			r.holdFor(time.Minute, nil)
			r.want(r.stats().StreamsOpened == opened, "no more streams")
		})
	}
	withRig(t, Config{DialOptions: limitedTo(100)}, nil, func(r *rig) {
		r.publish(200)
		r.takeAll()
		r.pass(time.Minute)
		r.want(r.quiet() == 0, "no quiet under back-pressure")
	})
}
