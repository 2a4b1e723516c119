package broker

import (
	"maps"
	"net"
	"slices"
	"sync"
)

// Silence stops all bytes, both ways, on old and new connections. They stay
// open, and what was held back flows once the fault is healed.
func (f *Front) Silence() *Fault {
	n := &f.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.silences++; n.silences == 1 {
		n.restored = make(chan struct{})
	}
	return newFault(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.silences--; n.silences == 0 {
			close(n.restored)
			n.restored = nil
		}
	})
}

// ResetConnections cuts every open connection. New ones are accepted.
func (f *Front) ResetConnections() { f.network.reset() }

// Connections counts the open connections.
func (f *Front) Connections() int {
	f.network.mu.Lock()
	defer f.network.mu.Unlock()
	return len(f.network.conns)
}

// network is the set of a front's connections.
type network struct {
	mu       sync.Mutex
	conns    map[*conn]struct{}
	silences int
	restored chan struct{} // Nil unless silent.
	closed   bool
}

func (n *network) reset() {
	n.mu.Lock()
	conns := slices.Collect(maps.Keys(n.conns))
	n.mu.Unlock()
	for _, c := range conns {
		if tcp, ok := c.Conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // RST rather than FIN; either will do.
		}
		c.Close()
	}
}

// close frees the handshakes that a silence holds, which gRPC's Stop waits for.
func (n *network) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.reset()
}

// accept adds the next connection of l to the network.
func (n *network) accept(l net.Listener) (*conn, error) {
	inner, err := l.Accept()
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		inner.Close()
		return nil, net.ErrClosed
	}
	if n.conns == nil {
		n.conns = map[*conn]struct{}{}
	}
	c := &conn{Conn: inner, network: n, closed: make(chan struct{})}
	n.conns[c] = struct{}{}
	return c, nil
}

type conn struct {
	net.Conn
	network *network
	closed  chan struct{}
	unread  []byte // What was read to tell gRPC from REST.
}

// Read waits afterwards, since a read is nearly always under way when a silence begins.
func (c *conn) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	n, err := c.Conn.Read(p)
	if err := c.waitOutSilence(); err != nil {
		return 0, err
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	if err := c.waitOutSilence(); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	if _, open := c.network.conns[c]; open {
		delete(c.network.conns, c)
		close(c.closed)
	}
	c.network.mu.Unlock()
	return c.Conn.Close()
}

func (c *conn) waitOutSilence() error {
	c.network.mu.Lock()
	restored := c.network.restored
	c.network.mu.Unlock()
	if restored == nil {
		return nil
	}
	select {
	case <-restored:
		return nil
	case <-c.closed:
		return net.ErrClosed
	}
}
