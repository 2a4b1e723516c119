package dial

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// A Meter counts the bytes that a [Conn] has got across to its peer, which tells
// a slow link from a dead one. The zero value is ready for use.
type Meter struct {
	// Dial stands in for the network in tests.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	mu      sync.Mutex
	sent    func() int64 // Counts the bytes of the latest socket.
	latest  int64        // The most that sent has returned.
	earlier int64        // The bytes of the sockets before it.
}

// Option is what [Open] needs to count a connection to c. Behind HTTPS_PROXY
// nothing is counted, since only gRPC's own dialer goes through a proxy.
func (m *Meter) Option(c connector.Connection) grpc.DialOption {
	if c.Emulator == "" {
		if proxy, err := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: errs.Address(c)}}); proxy != nil || err != nil {
			return grpc.EmptyDialOption{}
		}
	}
	return grpc.WithContextDialer(m.dial)
}

func (m *Meter) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	if m.Dial != nil {
		conn, err = m.Dial(ctx, address)
	} else {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if err != nil {
		return nil, err
	}
	sent := acknowledgedBytes(conn)
	if sent == nil {
		counted := &countedConn{Conn: conn}
		conn, sent = counted, counted.written.Load
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sent, m.earlier, m.latest = sent, m.earlier+m.latest, 0
	return conn, nil
}

// Sent returns the count, which never falls.
func (m *Meter) Sent() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sent != nil {
		m.latest = max(m.latest, m.sent())
	}
	return m.earlier + m.latest
}

// countedConn counts the bytes written, for a system that does not say how many
// the peer has acknowledged.
type countedConn struct {
	net.Conn
	written atomic.Int64
}

// Write goes in pieces, so that the count moves during one long write on a slow link.
func (c *countedConn) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, 32<<10) {
		n, err := c.Conn.Write(piece)
		c.written.Add(int64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}
