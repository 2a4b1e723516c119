package integration

import (
	"io"
	"net"
	"sync"
	"testing"
)

// proxy is a TCP proxy that can slow, stall, cut or strand its connections. It
// keeps its port while it is down, so that a client never reaches whoever might take it.
type proxy struct {
	listener net.Listener
	upstream string
	running  sync.WaitGroup

	toServer, toClient lane

	mu       sync.Mutex
	circuits map[*circuit]struct{}
	down     int
	stalled  bool
	changed  sync.Cond
}

type circuit struct {
	client, server net.Conn
	stranded       bool
}

func newProxy(t testing.TB, upstream string) *proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &proxy{listener: listener, upstream: upstream, circuits: map[*circuit]struct{}{}}
	p.changed.L = &p.mu
	p.running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			p.running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		p.stop()
		p.running.Wait()
	})
	return p
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) serve(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", p.upstream)
	if err != nil {
		return
	}
	defer server.Close()
	c := &circuit{client: client, server: server}
	var up bool
	p.change(func() {
		if up = p.down == 0; up {
			p.circuits[c] = struct{}{}
		}
	})
	if !up {
		return
	}
	defer p.change(func() { delete(p.circuits, c) })
	p.running.Go(func() {
		p.pump(c, &p.toClient, client, server)
		p.change(func() {
			if !c.stranded {
				client.Close()
			}
		})
	})
	p.pump(c, &p.toServer, server, client)
	_, _ = io.Copy(io.Discard, client) // A stranded client is left to give up by itself.
}

func (p *proxy) pump(c *circuit, way *lane, to, from net.Conn) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		p.mu.Lock()
		for _, open := p.circuits[c]; open && p.stalled; _, open = p.circuits[c] {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if failed := way.write(to, buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}

func (p *proxy) change(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
	p.changed.Broadcast()
}

// stall stops reading, so that the clients' buffers fill.
func (p *proxy) stall() (resume func()) {
	p.change(func() { p.stalled = true })
	return func() { p.change(func() { p.stalled = false }) }
}

// stop cuts every connection, and turns new ones away.
func (p *proxy) stop() (start func()) {
	p.change(func() {
		p.down++
		for c := range p.circuits {
			c.client.Close()
			c.server.Close()
		}
		clear(p.circuits)
	})
	return func() { p.change(func() { p.down-- }) }
}

// strand makes the open connections half-open for good: the server sees them
// end, and the client sees only silence. New connections work.
func (p *proxy) strand() {
	p.change(func() {
		for c := range p.circuits {
			c.stranded = true
			c.server.Close()
		}
	})
}
