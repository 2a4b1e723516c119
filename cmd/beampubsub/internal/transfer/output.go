package transfer

import (
	"errors"
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"
)

// output is where messages go before they are acked.
type output struct {
	// atOnce is how many messages one write may hold.
	atOnce int
	write  func(lines []byte) error
	// settle waits until what was written is out of this machine's buffers.
	settle  func() error
	restore func()
	// midLine is true during a write, when the reader may have half a line.
	midLine atomic.Bool
}

// newOutput prepares w for messages that are acked once written. It refuses an
// output where it could not tell that a line has arrived.
func newOutput(w io.Writer, isStump func(lastLine []byte) bool) (*output, error) {
	out := &output{atOnce: math.MaxInt, settle: func() error { return nil }, restore: func() {}}
	out.write = func(lines []byte) error {
		_, err := w.Write(lines)
		return err
	}
	file, ok := w.(*os.File)
	if !ok {
		return out, nil
	}
	switch info, err := file.Stat(); {
	case err != nil: // The first write will say what is wrong.
	case wasClosed(file, info):
		return nil, errors.New("standard output is closed, so nothing is read: send it to a file, or write >/dev/null to discard the messages")
	case info.Mode().IsRegular():
		out.write = func(lines []byte) error { return writeWhole(file, lines) }
		out.settle = func() error { return syncFile(file) }
		return out, endLastLine(file, isStump)
	// A reader such as head takes all that is there, and throws away what it does
	// not want. So a pipe or a socket is never given more than one message.
	case info.Mode()&os.ModeNamedPipe != 0:
		out.atOnce = 1
		out.watchPipe(file)
	case info.Mode()&os.ModeSocket != 0:
		out.atOnce = 1
		return out, out.watchSocket(file)
	}
	return out, nil
}

func (o *output) deliver(lines []byte) error {
	o.midLine.Store(true)
	err := o.write(lines)
	o.midLine.Store(false)
	if err != nil {
		return err
	}
	return o.settle()
}

// writeWhole takes back the part of a failed write that reached the file, which
// would otherwise end in half a line.
func writeWhole(file *os.File, lines []byte) error {
	defer lock(file)()
	n, err := file.Write(lines)
	if err == nil || n == 0 {
		return err
	}
	end, seekErr := file.Seek(0, io.SeekCurrent)
	if info, statErr := file.Stat(); seekErr != nil || statErr != nil || info.Size() != end {
		return err // Another writer may have added to the file.
	}
	return errors.Join(err, cut(file, end-int64(n)))
}

// cut shortens a file, and makes the next write begin at its new end.
func cut(file *os.File, size int64) error {
	if err := file.Truncate(size); err != nil {
		return err
	}
	_, err := file.Seek(size, io.SeekStart)
	return err
}

func syncFile(file *os.File) error {
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // The file system cannot sync.
}
