package broker

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// http2Start is how HTTP/2's preface begins, and no HTTP/1 request does.
const http2Start = "PRI"

// split sorts the connections of l by their first bytes, so that gRPC keeps its
// own transport, which is far cheaper than that of net/http. Closing either
// listener closes l.
func (f *Front) split(l net.Listener) (grpc, rest branch) {
	closed := make(chan struct{})
	grpc, rest = branch{l, make(chan net.Conn), closed}, branch{l, make(chan net.Conn), closed}
	route := func(c *conn) {
		start := make([]byte, len(http2Start))
		if _, err := io.ReadFull(c, start); err != nil {
			c.Close()
			return
		}
		c.unread = start
		to := rest
		if string(start) == http2Start {
			to = grpc
		}
		select {
		case to.conns <- c:
		case <-closed:
			c.Close()
		}
	}
	f.serving.Go(func() {
		defer close(closed)
		for {
			c, err := f.network.accept(l)
			var systemErr syscall.Errno
			switch {
			case err == nil:
				f.serving.Go(func() { route(c) })
			case errors.As(err, &systemErr) && systemErr.Temporary(): // Such as too many open files.
				time.Sleep(10 * time.Millisecond)
			default:
				return
			}
		}
	})
	return grpc, rest
}

// branch is a listener that gets some of another's connections.
type branch struct {
	net.Listener
	conns  chan net.Conn
	closed chan struct{}
}

func (b branch) Accept() (net.Conn, error) {
	select {
	case c := <-b.conns:
		return c, nil
	case <-b.closed:
		return nil, net.ErrClosed
	}
}
