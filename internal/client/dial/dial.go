// Package dial opens gRPC connections to Pub/Sub that carry credentials and
// nothing else: no retries and no timeouts, which are their callers' to choose.
package dial

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"cloud.google.com/go/auth/grpctransport"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// maxMessageBytes leaves room for a legal 10 MB message, which gRPC's default refuses.
const maxMessageBytes = 20 << 20

// streamWindow bounds what gRPC holds of a stream unread, and carries a stream's
// 10 MB/s over a round trip of 200 ms. Left to itself gRPC grows it to 16 MiB,
// and pings after each delivery to find out how far.
const streamWindow = 2 << 20

// socketBuffer is how much is read or written in one system call. gRPC's 32 KiB
// makes those calls the largest cost of messages of some kilobytes.
const socketBuffer = 256 << 10

// maxHeaderBytes leaves room for an exactly-once error, whose trailer names each
// of a thousand ack IDs. gRPC's default is to shrink to 8 KB.
const maxHeaderBytes = 4 << 20

// Conn is a connection that can be replaced while it is in use.
type Conn struct {
	dial      func() (*grpc.ClientConn, error)
	searching singleflight.Group

	mu sync.Mutex
	// current is nil until the default credentials have been found.
	current *grpc.ClientConn
	dialed  time.Time
	closed  bool
}

// Open prepares a connection to where the resolved c leads, without waiting
// for the server. The extra options let tests dial in memory.
//
// Default credentials are searched for by the first call, and again by the next
// while there are none, since a new pod may not have them yet. Such calls fail
// with Unauthenticated.
func Open(c connector.Connection, extra ...grpc.DialOption) (*Conn, error) {
	options := append([]grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(8 * streamWindow),
		grpc.WithReadBufferSize(socketBuffer),
		grpc.WithWriteBufferSize(socketBuffer),
		grpc.WithMaxHeaderListSize(maxHeaderBytes),
		grpc.WithUserAgent("beampubsub"),
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
		// With gRPC's own ceiling, a reconnect could come two minutes after an
		// outage's end.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 3 * time.Second},
			MinConnectTimeout: 10 * time.Second,
		}),
		// The service drops clients that ping more often.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 5 * time.Minute}),
	}, extra...)
	conn := &Conn{dial: func() (*grpc.ClientConn, error) { return dialService(c, options) }}
	if c.Emulator != "" {
		options = append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		conn.dial = func() (*grpc.ClientConn, error) { return grpc.NewClient("passthrough:///"+c.Emulator, options...) }
	}
	if c.Emulator == "" && c.CredentialsFile == "" {
		return conn, nil
	}
	if err := conn.replace(); err != nil {
		return nil, errs.Permanent(fmt.Errorf("cannot connect to %s: %w", errs.Address(c), err))
	}
	return conn, nil
}

func dialService(c connector.Connection, options []grpc.DialOption) (*grpc.ClientConn, error) {
	credentials, err := Credentials(c.CredentialsFile, "pubsub")
	if err != nil {
		return nil, err
	}
	credentials.TokenProvider = &sharedTokens{provider: credentials.TokenProvider}
	pool, err := grpctransport.Dial(context.Background(), true, &grpctransport.Options{
		Endpoint: errs.Address(c), Credentials: credentials, GRPCDialOpts: options, DisableTelemetry: true,
	})
	if err != nil {
		return nil, err
	}
	return pool.Connection(), nil
}

// Routed adds the header by which the service routes a call, such as
// Routed(ctx, "topic", name).
func Routed(ctx context.Context, field, name string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-goog-request-params", field+"="+url.QueryEscape(name))
}

func (c *Conn) load() *grpc.ClientConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// get returns the connection, which it dials if there is none yet.
func (c *Conn) get(ctx context.Context) (*grpc.ClientConn, error) {
	if current := c.load(); current != nil {
		return current, nil
	}
	err := share(ctx, &c.searching, func() error {
		if c.load() != nil {
			return nil
		}
		if err := c.replace(); err != nil {
			return status.Error(codes.Unauthenticated, err.Error())
		}
		return nil
	})
	return c.load(), err
}

// replace dials, and closes the connection that was in use.
func (c *Conn) replace() error {
	spare, err := c.dial()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		go c.current.Close()
	}
	c.current, c.dialed = spare, time.Now()
	if c.closed {
		go spare.Close()
	}
	return nil
}

// Invoke implements [grpc.ClientConnInterface].
func (c *Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	current, err := c.get(ctx)
	if err != nil {
		return err
	}
	return current.Invoke(ctx, method, request, reply, options...)
}

// NewStream implements [grpc.ClientConnInterface].
func (c *Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	current, err := c.get(ctx)
	if err != nil {
		return nil, err
	}
	return current.NewStream(ctx, desc, method, options...)
}

// Redial replaces a connection that has gone silent, which gRPC would go on
// using until its keepalive fails. Calls on the old one fail with a retryable
// code. It does nothing within a second of the last dial, so that all the
// calls that met one silence cause one dial.
func (c *Conn) Redial() {
	c.mu.Lock()
	due := !c.closed && c.current != nil && time.Since(c.dialed) >= time.Second
	if due {
		c.dialed = time.Now()
	}
	c.mu.Unlock()
	if due {
		_ = c.replace() // If it fails, the old connection is still the best there is.
	}
}

// Close ends the connection. It can block for 5 s if the peer has stopped
// reading, so call it from a Release or on a goroutine of its own.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	current := c.current
	c.mu.Unlock()
	if current == nil {
		return nil
	}
	return current.Close()
}
