package integration

import (
	"flag"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

var long = flag.Bool("long", false, "run the long form of the fault suite")

// patience bounds every wait that no test is about. It outlasts an exactly-once
// lease and a reconnect together.
const patience = 2 * time.Minute

// stopGrace is how long after its budget a stop must be over. It is the one
// timing that the suite asserts.
const stopGrace = time.Second

func TestMain(m *testing.M) {
	if os.Getenv(mapVariable) != "" {
		os.Exit(mapRelay())
	}
	if emulator := os.Getenv(sumsVariable); emulator != "" {
		os.Exit(sumsMain(emulator))
	}
	if address, step, isChild := strings.Cut(os.Getenv(killerVariable), " "); isChild {
		os.Exit(killedRelay(address, step))
	}
	// The parallel tests mostly wait, so there may be more of them than cores.
	_ = flag.Set("test.parallel", "6")
	flag.Parse()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

// sized picks a figure for the slice or the long form.
func sized(slice, longForm int) int {
	if *long {
		return longForm
	}
	return slice
}

// atOnce calls run for n numbers from first on, width at a time, and returns
// when all have. Subtests that it starts are not limited by -parallel.
func atOnce(first, n, width int, run func(i int)) {
	next := make(chan int)
	var running sync.WaitGroup
	for range width {
		running.Go(func() {
			for i := range next {
				run(i)
			}
		})
	}
	for i := range n {
		next <- first + i
	}
	close(next)
	running.Wait()
}
