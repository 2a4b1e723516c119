package accumulator

import (
	"math/bits"
	"sync"
)

// pool reuses slices by capacity, in powers of two below 1<<poolClasses. It is
// a mem.BufferPool, so gRPC can be the one to give a chunk back.
type pool[T any] struct {
	classes [poolClasses]sync.Pool
}

const poolClasses = 19

var (
	chunkPool pool[byte]
	entryPool pool[entry]
)

// Get returns a slice of length n, whose contents are arbitrary.
func (p *pool[T]) Get(n int) *[]T {
	class := bits.Len(uint(n - 1))
	if class >= poolClasses {
		return new(make([]T, n))
	}
	s, ok := p.classes[class].Get().(*[]T)
	if !ok {
		s = new(make([]T, 1<<class))
	}
	*s = (*s)[:n]
	return s
}

// Put takes back what Get gave, which nothing may use any longer.
func (p *pool[T]) Put(s *[]T) {
	if class := bits.Len(uint(cap(*s) - 1)); class < poolClasses {
		p.classes[class].Put(s)
	}
}
