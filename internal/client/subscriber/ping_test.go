package subscriber

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
)

type countingStream struct {
	grpc.ClientStream
	sent *atomic.Int64
}

func (s countingStream) SendMsg(m any) error {
	s.sent.Add(1)
	return s.ClientStream.SendMsg(m)
}

func TestAStreamThatIsNeverQuietIsStillPinged(t *testing.T) {
	for name, reads := range map[string]bool{"busy": true, "too full to read": false} {
		t.Run(name, func(t *testing.T) {
			var sent atomic.Int64
			counter := grpc.WithStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
				stream, err := open(ctx, desc, conn, method, options...)
				return countingStream{stream, &sent}, err
			})
			withRig(t, Config{MaxMessages: 10, DialOptions: []grpc.DialOption{counter}}, nil, func(r *rig) {
				r.broker.IgnoreFlowControl()
				r.publish(11)
				leases, _ := r.takeAll()
				before := sent.Load()
				for end := time.Now().Add(100 * time.Second); time.Now().Before(end); r.publish(1) {
					if reads {
						r.Ack(leases...)
					}
					leases, _ = r.takeAll()
				}
				if pings := sent.Load() - before; pings != 3 {
					t.Errorf("%d pings in 100 s, want one every 30 s", pings)
				}
			})
		})
	}
}
