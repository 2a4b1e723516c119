package jobservice

import (
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// confineToLoopback makes this process's listener on port deaf to other hosts. Prism listens
// on every interface, with no option to change that, and runs any command that a job names.
func confineToLoopback(port int) error {
	fd, err := listenerOn(port)
	if err != nil {
		return err
	}
	return os.NewSyscallError("SO_BINDTODEVICE", syscall.BindToDevice(fd, "lo"))
}

// listenerOn finds the descriptor of this process's wildcard TCP listener on port.
func listenerOn(port int) (int, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if on, err := syscall.GetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_ACCEPTCONN); err != nil || on == 0 {
			continue
		}
		switch addr, _ := syscall.Getsockname(fd); addr := addr.(type) {
		case *syscall.SockaddrInet4:
			if addr.Port == port && addr.Addr == [4]byte{} {
				return fd, nil
			}
		case *syscall.SockaddrInet6:
			if addr.Port == port && addr.Addr == [16]byte{} {
				return fd, nil
			}
		}
	}
	return 0, fmt.Errorf("this process has no listener on port %d", port)
}
