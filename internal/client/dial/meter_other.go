//go:build !linux

package dial

import "net"

// acknowledgedBytes returns nil, so that writes are counted instead.
func acknowledgedBytes(net.Conn) func() int64 { return nil }
