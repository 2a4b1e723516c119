// Package dial opens gRPC connections to Pub/Sub that carry credentials and
// nothing else: no retries and no timeouts, which are their callers' to choose.
package dial

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"time"

	"google.golang.org/api/option"
	gtransport "google.golang.org/api/transport/grpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// maxMessageBytes leaves room for a legal 10 MB message, which gRPC's default refuses.
const maxMessageBytes = 20 << 20

// streamWindow bounds what gRPC holds of a stream unread, and carries a stream's
// 10 MB/s over a round trip of 200 ms. Left to itself gRPC grows it to 16 MiB,
// and pings after each delivery to find out how far.
const streamWindow = 2 << 20

// Conn is a connection that can be replaced while it is in use.
type Conn struct {
	dial func() (*grpc.ClientConn, error)

	mu      sync.Mutex
	current *grpc.ClientConn
	dialed  time.Time
	closed  bool
}

// Open prepares a connection to where the resolved c leads, without waiting
// for the server. The extra options let tests dial in memory.
func Open(c connector.Connection, extra ...grpc.DialOption) (*Conn, error) {
	options := append([]grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes), grpc.MaxCallSendMsgSize(maxMessageBytes)),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(8 * streamWindow),
		grpc.WithDisableRetry(),
		grpc.WithDisableServiceConfig(),
		// gRPC's own ceiling of two minutes would outlast an outage by as much.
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
	var err error
	if conn.current, err = conn.dial(); err != nil {
		return nil, errs.Permanent(fmt.Errorf("cannot connect to %s: %w", errs.Address(c), err))
	}
	conn.dialed = time.Now()
	return conn, nil
}

func dialService(c connector.Connection, grpcOptions []grpc.DialOption) (*grpc.ClientConn, error) {
	options := []option.ClientOption{
		option.WithEndpoint(errs.Address(c)),
		option.WithScopes("https://www.googleapis.com/auth/pubsub"),
		option.WithUserAgent("beampubsub"),
		option.WithTelemetryDisabled(),
	}
	for _, o := range grpcOptions {
		options = append(options, option.WithGRPCDialOption(o))
	}
	if c.CredentialsFile != "" {
		credentials, err := credentialsFrom(c.CredentialsFile)
		if err != nil {
			return nil, fmt.Errorf("credentials file %q: %w", c.CredentialsFile, err)
		}
		options = append(options, credentials)
	}
	// The context lives on in the token source, so it must not end.
	return gtransport.Dial(context.Background(), options...)
}

// Routed adds the header by which the service routes a call, such as
// Routed(ctx, "topic", name).
func Routed(ctx context.Context, field, name string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "x-goog-request-params", field+"="+url.QueryEscape(name))
}

func (c *Conn) get() *grpc.ClientConn {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

// Invoke implements [grpc.ClientConnInterface].
func (c *Conn) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return c.get().Invoke(ctx, method, request, reply, options...)
}

// NewStream implements [grpc.ClientConnInterface].
func (c *Conn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.get().NewStream(ctx, desc, method, options...)
}

// Redial replaces a connection that has gone silent, which gRPC would go on
// using until its keepalive fails. Calls on the old one fail with a retryable
// code. It does nothing within a second of the last dial, so that all the
// calls that met one silence cause one dial.
func (c *Conn) Redial() {
	c.mu.Lock()
	due := !c.closed && time.Since(c.dialed) >= time.Second
	if due {
		c.dialed = time.Now()
	}
	c.mu.Unlock()
	if !due {
		return
	}
	spare, err := c.dial()
	if err != nil {
		return // The old connection is still the best there is.
	}
	c.mu.Lock()
	if !c.closed {
		c.current, spare = spare, c.current
	}
	c.mu.Unlock()
	go spare.Close()
}

// Close ends the connection. It can block for 5 s if the peer has stopped
// reading, so it belongs in a hard release.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	current := c.current
	c.mu.Unlock()
	return current.Close()
}
