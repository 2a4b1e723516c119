package integration

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
)

var firstSeed = flag.Int("first-seed", 1, "the seed of the first fault schedule")

const (
	sliceSchedules = 54
	longSchedules  = 1000

	scheduleBudget          = time.Second
	scheduleDeliveryTimeout = 2 * time.Second
	// Traffic is a burst of up to burstMessages at each beat.
	beat          = 50 * time.Millisecond
	burstMessages = 30
)

func TestSchedules(t *testing.T) {
	// A schedule mostly waits, but too many at once would starve a stop of CPU.
	cores := min(runtime.GOMAXPROCS(0), 4)
	var both sync.WaitGroup
	both.Go(func() {
		t.Run("pubsubtest", func(t *testing.T) { rehearse(t, false, sized(sliceSchedules, longSchedules), sized(6, 13)*cores) })
	})
	both.Go(func() {
		t.Run("emulator", func(t *testing.T) { rehearse(t, true, sized(3, 30), cores) })
	})
	both.Wait()
}

func rehearse(t *testing.T, emulator bool, schedules, width int) {
	testbinary.Path(t) // Built before anything is waiting for it.
	total := &tally{events: map[string]int{}}
	atOnce(*firstSeed, schedules, width, func(seed int) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			p := newPlan(seed, emulator)
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("the plan was %v\nreplay it: go test ./integration -run '^%s$' -first-seed %d", p, t.Name(), seed)
				}
			})
			newRehearsal(t, p, total).run()
		})
	})
	t.Log(total)
	// Only so many schedules are sure to meet each code on each kind of call.
	for event, times := range total.events {
		if total.schedules >= longSchedules && strings.HasPrefix(event, "calls: ") && times == 0 {
			t.Errorf("a fault never hit: %s", event)
		}
	}
}

// rehearsal is one run of a plan. Like a supervisor, it replaces the process
// whenever that ends.
type rehearsal struct {
	*scene
	plan    plan
	tally   *tally
	proxy   *proxy
	process process
	traffic *rand.Rand
	healing []healing
	// poison is the bad messages that have no dead letter yet.
	poison map[string]bool
	// redeliveryDeleted is set if a subscription was deleted that had made a
	// redelivery, or may have owed one.
	redeliveryDeleted bool
}

type healing struct {
	at   time.Time
	heal func()
}

func newRehearsal(t *testing.T, p plan, total *tally) *rehearsal {
	r := &rehearsal{scene: newScene(t, p.setting), plan: p, tally: total, traffic: rand.New(rand.NewPCG(uint64(p.seed), 1))}
	if p.has(poison) {
		r.refusePoison()
	}
	r.proxy = newProxy(t, r.address)
	r.address = r.proxy.addr()
	return r
}

func (r *rehearsal) run() {
	r.replace()
	r.send(burstMessages)
	r.Eventually("the first delivery", func() bool { return r.input().Delivered > 0 })
	for _, s := range r.plan.steps {
		r.live(s.after)
		r.tally.note(s.fault.name, 1)
		if heal := s.fault.inject(r, rand.New(rand.NewPCG(s.seed, 0))); heal != nil {
			r.healing = append(r.healing, healing{time.Now().Add(s.lasts), heal})
		}
	}
	for r.live(beat); len(r.healing) > 0; {
		r.live(beat)
	}

	// The process that met the last fault must recover by itself. It is only
	// spared the wait for leases on what was lost on the way to it. Some
	// are not, since that would also free a lease that it has leaked.
	if r.plan.seed%10 != 0 || r.exactlyOnce || r.emulator {
		r.ExpireLeases()
	}
	r.Eventually("every message to be acked", func() bool {
		r.supervise()
		return r.input().Backlog == 0
	})
	r.terminate()
	r.collect()
	b := r.requireWhole(r.t)
	if r.plan.has(poison) {
		r.requireDeadLetters()
	}
	// The emulator does not keep order when it delivers again.
	if r.emulator && (r.input().Redelivered > 0 || r.redeliveryDeleted) {
		b.OutOfOrder = 0
	}
	if b.OutOfOrder > 0 {
		r.t.Fatalf("messages were overtaken: %+v", b)
	}
	r.tally.add(b)
}

// live lets d pass under traffic, and heals what is due.
func (r *rehearsal) live(d time.Duration) {
	for ; d > 0; d -= beat {
		r.send(1 + r.traffic.IntN(burstMessages))
		time.Sleep(min(d, beat)) //nolint:forbidigo // It paces the traffic and the seeded faults.
		r.requireNoEarlyAck()
		r.healUntil(time.Now())
		r.supervise()
	}
}

func (r *rehearsal) healUntil(now time.Time) {
	r.healing = slices.DeleteFunc(r.healing, func(h healing) bool {
		due := !h.at.After(now)
		if due {
			h.heal()
		}
		return due
	})
}

// supervise fails if a fault that passes has ended the process. The exception is
// one that began before the first answer, which looks like a wrong address.
func (r *rehearsal) supervise() {
	if !r.process.hasExited() {
		return
	}
	if result := r.process.result(); result.Status != 1 || !neverAnswered(result.Stderr) {
		r.t.Fatalf("a fault that passes ended the process: %v", result)
	}
	r.tally.note("exit: never answered", 1)
	r.replace()
}

var receivedSome = regexp.MustCompile(`(?m)^received [1-9]`)

// neverAnswered is false for a process whose own summary shows that it was answered.
func neverAnswered(stderr string) bool {
	return strings.Contains(stderr, " does not answer for ") && !receivedSome.MatchString(stderr)
}

// replace starts a process, and spares it the wait for the leases of the last.
func (r *rehearsal) replace() {
	// A dead stream would take them again, but in a silence its end is not seen.
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*beat)
	defer cancel()
	_ = broker.Await(ctx, func() bool { return r.input().OpenStreams == 0 })
	r.ExpireLeases()
	flags := []string{"--restarts", "-1", "--delivery-timeout", scheduleDeliveryTimeout.String()}
	r.process = r.start(scheduleBudget, append(flags, r.plan.flags...)...)
}

func (r *rehearsal) terminate() {
	r.supervise()
	result, took := r.process.terminate()
	r.tally.stopped(took)
	r.tally.note(fmt.Sprint("stop with status ", result.Status), 1)
	r.tally.note("restart in a process", strings.Count(result.Stderr, "will be restarted"))
}

// endBy does harm that no retry can cure. The process must end by itself and
// name the resource, and one that is started after the repair must lose nothing.
func (r *rehearsal) endBy(resource string, harm, repair func()) {
	r.healUntil(time.Now().Add(patience))
	r.supervise()
	harm()
	r.send(burstMessages)
	r.ExpireLeases()
	result := r.process.result()
	if result.Status != 1 || !strings.Contains(result.Stderr, resource) && !neverAnswered(result.Stderr) {
		r.t.Fatalf("want status 1 and an error that names %s: %v", resource, result)
	}
	repair()
	r.replace()
}

// tallied returns what heals f, and counts the calls that it hit.
func (r *rehearsal) tallied(event string, f interface {
	Heal()
	Hits() int
},
) (heal func()) {
	return func() {
		f.Heal()
		r.tally.note("calls: "+event, f.Hits())
	}
}

// tally sums up many schedules.
type tally struct {
	mu        sync.Mutex
	schedules int
	balance   balance
	events    map[string]int
	stops     int
	slowest   time.Duration
}

func (t *tally) note(event string, times int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.events[event] += times
}

func (t *tally) stopped(took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stops, t.slowest = t.stops+1, max(t.slowest, took)
}

func (t *tally) add(b balance) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.schedules++
	t.balance.add(b)
}

func (t *tally) String() string {
	text := fmt.Sprintf("%d schedules passed: %+v\nthe slowest of %d stops took %v, with a budget of %v",
		t.schedules, t.balance, t.stops, t.slowest.Round(time.Millisecond), scheduleBudget)
	for _, event := range slices.Sorted(maps.Keys(t.events)) {
		text += fmt.Sprintf("\n%7d  %s", t.events[event], event)
	}
	return text
}
