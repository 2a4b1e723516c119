package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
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
	for pause := time.Duration(0); ; pause = nextPause(pause) {
		time.Sleep(pause) // Poll does not wait on a pipe that could not be shrunk.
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

// watchSocket does for a Unix socket what watchPipe does for a pipe.
func (o *output) watchSocket(socket *os.File) error {
	fd := int(socket.Fd())
	if domain, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return errors.New("standard output is a network socket, which does not tell what its reader has taken: write to a file, or accept the risk with | cat")
	}
	o.settle = func() error { return awaitRead(fd) }
	return nil
}

func awaitRead(socket int) error {
	for pause := time.Duration(0); ; pause = nextPause(pause) {
		time.Sleep(pause)
		if unread, err := unix.IoctlGetInt(socket, unix.SIOCOUTQ); err != nil {
			return err
		} else if unread > 0 {
			continue
		}
		// A reader that leaves empties the socket too, but leaves an error behind.
		failure, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR)
		if err == nil && failure != 0 {
			return unix.Errno(failure)
		}
		return err
	}
}

func nextPause(last time.Duration) time.Duration {
	return min(2*last+20*time.Microsecond, 50*time.Millisecond)
}

// wasClosed recognises what Go's runtime puts in the place of a closed output:
// the null device, opened for reading too, as a shell's > never does.
func wasClosed(file *os.File, info os.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	if err != nil || !os.SameFile(info, null) {
		return false
	}
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE == unix.O_RDWR
}

// lock keeps other runs that write to the file from seeing half of our write. A
// file system without locks is written to all the same.
func lock(file *os.File) (unlock func()) {
	_ = unix.FcntlFlock(file.Fd(), unix.F_SETLKW, &unix.Flock_t{Type: unix.F_WRLCK})
	return func() { _ = unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) }
}

// longestStump bounds the search for half a line at a file's end. It is more
// than the longest line that a message makes.
const longestStump = 16 << 20

// endLastLine sees that the next write begins a line, in a file that an earlier
// run may have been killed while writing. Half a line that is surely ours was
// never acked, and is removed. Any other is kept, and ended.
func endLastLine(file *os.File, isStump func(lastLine []byte) bool) error {
	readable, err := os.Open(fmt.Sprint("/proc/self/fd/", file.Fd()))
	if err != nil {
		return nil // The file may be writable and not readable.
	}
	defer readable.Close()
	defer lock(file)()
	info, err := readable.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	end := make([]byte, 1)
	if _, err := readable.ReadAt(end, info.Size()-1); err != nil || end[0] == '\n' {
		return err
	}
	end = make([]byte, min(info.Size(), longestStump))
	if _, err := readable.ReadAt(end, info.Size()-int64(len(end))); err != nil {
		return err
	}
	if last := end[bytes.LastIndexByte(end, '\n')+1:]; len(last) < longestStump && isStump(last) {
		slog.Warn("the output ended in half a record, which is removed: its message was not acked", "bytes", len(last))
		return cut(file, info.Size()-int64(len(last)))
	}
	slog.Warn("the output's last line had no end, and is given one: if a run was killed while it wrote, that line is half a message, which comes again")
	_, err = file.WriteString("\n")
	return err
}
