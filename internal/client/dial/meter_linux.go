package dial

import (
	"net"

	"golang.org/x/sys/unix"
)

// acknowledgedBytes returns a function that asks the kernel how much of conn's
// data the peer has acknowledged, or nil if conn is not TCP. Counting writes
// would not do: the kernel takes megabytes at once, and then sends them unseen.
func acknowledgedBytes(conn net.Conn) func() int64 {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	socket, err := tcp.SyscallConn()
	if err != nil {
		return nil
	}
	return func() (n int64) {
		// A closed socket gives zero.
		_ = socket.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				n = int64(info.Bytes_acked)
			}
		})
		return n
	}
}
