package shapes

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

var (
	long      = flag.Bool("long", false, "run 300 graphs in place of 10")
	firstSeed = flag.Int("first-seed", 0, "the seed of the first graph")
	atOnce    = flag.Int("at-once", 30, "how many graphs run at a time; they mostly wait")
)

const (
	processVariable = "SHAPES_PROCESS"
	eventEvery      = 100 * time.Millisecond
	patience        = 5 * time.Minute
)

func TestMain(m *testing.M) {
	if description := os.Getenv(processVariable); description == "" {
		m.Run()
	} else if err := runPipeline(description); err != nil {
		log.Fatalf("%+v", err)
	}
}

func TestRandomGraphsMatchTheModel(t *testing.T) {
	graphs := 10
	if *long {
		graphs = 300
	}
	var running errgroup.Group
	running.SetLimit(*atOnce)
	for seed := *firstSeed; seed < *firstSeed+graphs; seed++ {
		running.Go(func() error {
			t.Run(strconv.Itoa(seed), func(t *testing.T) { newTrial(t, seed).run() })
			return nil
		})
	}
	_ = running.Wait() // They report through t.
}

// event is one message that was published.
type event struct {
	at int64
	// late says that it was published after the watermark may have passed it.
	late bool
}

// trial is one shape on a broker of its own.
type trial struct {
	*pubsubtest.Kit
	t      *testing.T
	seed   int
	shape  shape
	random *rand.Rand

	// runs are the processes so far, and killed says which of them were.
	runs   []*testbinary.Process
	killed map[int]bool

	mu     sync.Mutex
	events []event // by ID
}

func newTrial(t *testing.T, seed int) *trial {
	tr := &trial{t: t, seed: seed, shape: newShape(seed), random: rand.New(rand.NewPCG(uint64(seed), 2)), killed: map[int]bool{}}
	tr.Kit = pubsubtest.New(t, pubsubtest.Topic("events0", subscriptionOf(0)), pubsubtest.Topic("events1", subscriptionOf(1)), pubsubtest.Topic("rows", "rows"))
	tr.Timeout = patience
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v, killed %v\nreplay: go test ./integration/shapes -run '/^%d$' -first-seed %d", tr.shape, tr.killed, seed, seed)
			for i, p := range tr.runs {
				t.Logf("run %d: %.1500s", i, p.Stderr())
			}
		}
	})
	return tr
}

func (tr *trial) run() {
	traffic, endTraffic := context.WithCancel(tr.t.Context())
	var publishing sync.WaitGroup
	defer publishing.Wait()
	defer endTraffic()
	publishing.Go(func() { tr.publish(traffic) })

	// One fault comes while windows are closing, and one may come as a run starts.
	for fault := range 1 + tr.random.IntN(2) {
		tr.start()
		if fault == 0 {
			tr.await("messages are acked", func() bool { return tr.acked() > 0 })
		}
		events := tr.published() + 5 + tr.random.IntN(40)
		tr.await("more events are published", func() bool { return tr.published() >= events })
		if tr.random.IntN(2) == 0 {
			tr.killed[len(tr.runs)-1] = true
			tr.latest().Kill()
		} else {
			tr.stop()
		}
	}
	tr.start()
	events := tr.published() + 50
	tr.await("the last events are published", func() bool { return tr.published() >= events })
	endTraffic()
	publishing.Wait()
	tr.await("all are acked", func() bool { return tr.acked() == tr.published() })
	tr.stop()
	tr.compare(tr.rows())
}

func (tr *trial) await(what string, condition func() bool) {
	tr.t.Helper()
	poll, timeout := time.NewTicker(eventEvery), time.After(patience)
	defer poll.Stop()
	for !condition() {
		select {
		case <-poll.C:
		case <-tr.latest().Exited():
			if !tr.prismCrashed() {
				tr.t.Fatalf("the pipeline ended before %s", what)
			}
			tr.start()
		case <-timeout:
			tr.t.Fatalf("gave up waiting until %s: %d of %d are acked", what, tr.acked(), tr.published())
		}
	}
}

func (tr *trial) latest() *testbinary.Process { return tr.runs[len(tr.runs)-1] }

// prismCrashed counts a panic in Prism as a kill. It has one when the machine is
// so busy that a goroutine stands still for 100 ms at the start of a grouping.
func (tr *trial) prismCrashed() bool {
	crashed := strings.Contains(tr.latest().Stderr(), "worker.(*W).NextInst")
	tr.killed[len(tr.runs)-1] = crashed
	return crashed
}

func (tr *trial) start() {
	description, err := json.Marshal(process{Seed: tr.seed, Run: len(tr.runs), Broker: tr.Addr()})
	if err != nil {
		tr.t.Fatal(err)
	}
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), processVariable+"="+string(description))
	p := testbinary.StartCommand(tr.t, cmd)
	tr.runs = append(tr.runs, p)
	p.AwaitStderr("ready for a signal")
}

func (tr *trial) stop() {
	tr.latest().Signal(syscall.SIGTERM)
	if result := tr.latest().Wait(patience); result.Status != 0 && !tr.prismCrashed() {
		tr.t.Fatalf("the stop was not clean: %.3000s", result.Stderr)
	}
}

// publish sends events a little out of order, and one in 15 late.
func (tr *trial) publish(ctx context.Context) {
	random, tick := rand.New(rand.NewPCG(uint64(tr.seed), 3)), time.NewTicker(eventEvery)
	defer tick.Stop()
	for id := 0; ; id++ {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		behind := random.Int64N(300)
		if random.IntN(15) == 0 {
			behind += 4000 + random.Int64N(8000)
		}
		at := time.Now().UnixMilli() - behind
		m := connector.Message{Data: []byte(strconv.Itoa(id)), Attributes: map[string]string{"at": strconv.FormatInt(at, 10)}}
		if err := tr.Send(context.WithoutCancel(ctx), fmt.Sprint("events", random.IntN(tr.shape.Sources)), m); err != nil {
			tr.t.Error(err)
			return
		}
		tr.mu.Lock()
		tr.events = append(tr.events, event{at: at, late: time.Since(time.UnixMilli(at)) > watermarkDelay/2})
		tr.mu.Unlock()
	}
}

func (tr *trial) published() int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return len(tr.events)
}

func (tr *trial) acked() int {
	return tr.Stats(subscriptionOf(0)).Acked + tr.Stats(subscriptionOf(1)).Acked
}

// rows returns what was written, in order.
func (tr *trial) rows() (rows []row) {
	lines := pubsubtest.Payloads(tr.Drain("rows"))
	for _, p := range tr.runs {
		for line := range strings.Lines(p.Stdout()) {
			lines = append(lines, line)
		}
	}
	for _, line := range lines {
		var r row
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			tr.t.Fatalf("%q: %v", line, err)
		}
		rows = append(rows, r)
	}
	return rows
}
