package jobservice

import (
	"reflect"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"
)

// When a job fails or is cancelled, Prism leaves a goroutine waiting for the count of
// its elements to reach zero, and that keeps every element in memory. Nothing that
// Prism hands out leads to the count, so its address is taken from that goroutine's
// stack trace. If a later Go or Beam words the trace differently, nothing is done.

// waiterTrace matches the frames of that goroutine. Go puts a question mark after an
// argument that may be stale, and then it does not match.
var waiterTrace = regexp.MustCompile(`\nsync\.\(\*WaitGroup\)\.Wait\(0x([0-9a-f]+)\)\n.*\n.*/prism/internal/engine\.\(\*ElementManager\)\.Bundles\.func1\(`)

// runAndFree runs a job on Prism, and then frees the elements that it has abandoned.
func runAndFree(job unsafe.Pointer) {
	runPrismJob(job)
	self := strings.Fields(stacks(false))[1]
	// The job's other goroutines may take a moment to end.
	for pause := 10 * time.Millisecond; !endWaiter(self) && pause < 2*time.Second; pause *= 4 {
		time.Sleep(pause)
	}
}

// endWaiter ends the waiter of the job that the goroutine with this ID has run. It
// returns false if it is too early for that.
func endWaiter(parent string) bool {
	var address uintptr
	others := false
	for trace := range strings.SplitSeq(stacks(true), "\n\n") {
		if !strings.Contains(trace, " in goroutine "+parent+"\n") {
			continue
		}
		if found := waiterTrace.FindStringSubmatch(trace); found != nil && strings.Contains(trace, " [sync.WaitGroup.Wait") {
			parsed, _ := strconv.ParseUint(found[1], 16, 64)
			address = uintptr(parsed)
		} else {
			others = true
		}
	}
	if address == 0 || others {
		return address == 0
	}
	// The traces are of one instant, at which no goroutine that could change the count
	// was left. So the waiter still sleeps, and keeps this address valid.
	count := *(**sync.WaitGroup)(unsafe.Pointer(&address))
	count.Add(-awaited(count))
	return true
}

// awaited returns the counter of a WaitGroup with one waiter, or zero if it does not look like one.
func awaited(group *sync.WaitGroup) int {
	state := reflect.ValueOf(group).Elem()
	for _, name := range []string{"state", "v"} {
		if state.Kind() == reflect.Struct {
			state = state.FieldByName(name)
		}
	}
	if state.Kind() != reflect.Uint64 || uint32(state.Uint()) != 1 {
		return 0
	}
	return int(state.Uint() >> 32)
}

// stacks returns the trace of this goroutine, or of all, and never a part.
func stacks(all bool) string {
	for size := 64 << 10; ; size *= 4 {
		text := make([]byte, size)
		if n := runtime.Stack(text, all); n < size {
			return string(text[:n])
		}
	}
}
