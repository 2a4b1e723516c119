// Package stacks finds what a goroutine is doing, from another one. It knows goroutines
// by their profiler labels. Such a stack has no arguments, and so shows no data.
package stacks

import (
	"bytes"
	"context"
	"fmt"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/google/pprof/profile"
)

// A Frame is one call on a stack.
type Frame struct {
	Function, File string
	Line           int64
}

// A Stack has its innermost call first.
type Stack []Frame

func (s Stack) String() string {
	var text strings.Builder
	for _, f := range s {
		fmt.Fprintf(&text, "%s\n\t%s:%d\n", f.Function, f.File, f.Line)
	}
	return text.String()
}

// Index returns the innermost frame whose function begins with prefix, or -1.
func (s Stack) Index(prefix string) int {
	return slices.IndexFunc(s, func(f Frame) bool { return strings.HasPrefix(f.Function, prefix) })
}

// A Mark is put on goroutines, so that their stacks can be found.
type Mark string

const label = "beampubsub"

var marks atomic.Int64

// NewMark returns a mark that no other goroutine has.
func NewMark() Mark { return Mark(strconv.FormatInt(marks.Add(1), 10)) }

// In returns a context that has the mark, for [pprof.SetGoroutineLabels].
func (m Mark) In(ctx context.Context) context.Context {
	return pprof.WithLabels(ctx, pprof.Labels(label, string(m)))
}

// A Snapshot has the stacks of the marked goroutines at one moment.
type Snapshot map[Mark][]Stack

// Take returns a snapshot. It costs about a millisecond, and more with thousands of
// goroutines.
func Take() Snapshot {
	var encoded bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&encoded, 0) // A buffer does not fail.
	goroutines, err := profile.Parse(&encoded)
	if err != nil {
		return nil
	}
	snapshot := Snapshot{}
	for _, sample := range goroutines.Sample {
		for _, mark := range sample.Label[label] {
			snapshot[Mark(mark)] = append(snapshot[Mark(mark)], stackOf(sample))
		}
	}
	return snapshot
}

func stackOf(sample *profile.Sample) (stack Stack) {
	for _, location := range sample.Location {
		for _, line := range location.Line {
			stack = append(stack, Frame{line.Function.Name, line.Function.Filename, line.Line})
		}
	}
	return stack
}

// Find returns the stack of a goroutine that has the mark, and a call of a function that begins with
// prefix. That tells the marked goroutine from those that it has started, which inherit the mark.
func (s Snapshot) Find(mark Mark, prefix string) Stack {
	for _, stack := range s[mark] {
		if stack.Index(prefix) >= 0 {
			return stack
		}
	}
	return nil
}
