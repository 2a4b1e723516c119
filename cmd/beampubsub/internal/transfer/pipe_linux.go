package transfer

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// watchPipe makes a write count only once the reader has taken it, since what
// lies in a pipe is lost when the reader leaves.
func (o *output) watchPipe(pipe *os.File) {
	fd := pipe.Fd()
	// A pipe of one page is writable only when it is empty, which poll can wait for.
	if size, err := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); err == nil {
		_, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, os.Getpagesize())
		o.restore = func() { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, size) }
	}
	o.settle = func() error { return awaitEmpty(int(fd)) }
}

func awaitEmpty(pipe int) error {
	for pause := time.Duration(0); ; pause = min(2*pause+20*time.Microsecond, 50*time.Millisecond) {
		time.Sleep(pause) // For a pipe that could not be shrunk.
		events := []unix.PollFd{{Fd: int32(pipe), Events: unix.POLLOUT}}
		if _, err := unix.Poll(events, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		switch unread, err := unix.IoctlGetUint32(pipe, unix.TIOCINQ); {
		case err != nil || unread == 0:
			return err
		case events[0].Revents&unix.POLLERR != 0:
			return unix.EPIPE
		}
	}
}
