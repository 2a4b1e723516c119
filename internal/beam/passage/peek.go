package passage

import (
	"errors"
	"io"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/exec"
)

// IsEmptyGroup reports whether the element has groups, and none has a value.
func (e *Element) IsEmptyGroup() (bool, error) {
	for i, group := range e.groups {
		values, err := group.Open()
		if err != nil {
			return false, err
		}
		first, err := values.Read()
		if !errors.Is(err, io.EOF) {
			e.groups[i] = &peeked{group, &resumed{values, first}}
			return false, err
		}
		if err := values.Close(); err != nil {
			return false, err
		}
		e.groups[i] = new(exec.FixedReStream)
	}
	return len(e.groups) > 0, nil
}

// peeked is a group whose first value has been read. It keeps the open stream,
// since Beam may be unable to open a group a second time.
type peeked struct {
	exec.ReStream
	open *resumed
}

func (p *peeked) Open() (exec.Stream, error) {
	if open := p.open; open != nil {
		p.open = nil
		return open, nil
	}
	return p.ReStream.Open()
}

type resumed struct {
	exec.Stream
	first *exec.FullValue
}

func (r *resumed) Read() (*exec.FullValue, error) {
	if first := r.first; first != nil {
		r.first = nil
		return first, nil
	}
	return r.Stream.Read()
}
