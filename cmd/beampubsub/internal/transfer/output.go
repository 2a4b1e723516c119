package transfer

import (
	"errors"
	"io"
	"math"
	"os"
	"syscall"
)

// output is where messages go before they are acked.
type output struct {
	io.Writer
	// atOnce is how many messages one write may hold.
	atOnce int
	// settle waits until what was written is out of this machine's buffers.
	settle  func() error
	restore func()
}

func newOutput(w io.Writer) *output {
	out := &output{Writer: w, atOnce: math.MaxInt, settle: func() error { return nil }, restore: func() {}}
	file, ok := w.(*os.File)
	if !ok {
		return out
	}
	switch info, err := file.Stat(); {
	case err != nil: // The first write will say what is wrong.
	case info.Mode().IsRegular():
		out.settle = func() error { return syncFile(file) }
	case info.Mode()&os.ModeNamedPipe != 0:
		// A reader such as head takes all that the pipe holds, and throws away
		// what it does not want. So the pipe is never given more than one.
		out.atOnce = 1
		out.watchPipe(file)
	}
	return out
}

func (o *output) deliver(lines []byte) error {
	if _, err := o.Write(lines); err != nil {
		return err
	}
	return o.settle()
}

func syncFile(file *os.File) error {
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // Its file system has no such thing.
}
