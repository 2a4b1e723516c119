package integration

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// plan is all that a seed decides. The same seed gives the same faults at the
// same offsets; how the process's threads interleave with them is up to the machine.
type plan struct {
	setting
	seed  int
	flags []string
	steps []step
}

// step is one fault.
type step struct {
	fault *fault
	// after is the time from the step before, and lasts that to its healing.
	after, lasts time.Duration
	// seed decides the fault's details, such as a status code.
	seed uint64
}

var jobs = []job{relay, orderedRelay, count}

func newPlan(seed int, emulator bool) plan {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	p := plan{seed: seed, setting: setting{
		job:      jobs[seed%len(jobs)],
		emulator: emulator,
		// The emulator's statistics do not follow exactly-once leases.
		exactlyOnce: random.IntN(5) == 0 && !emulator,
		bytes:       headerBytes + random.IntN(1<<random.IntN(12)),
	}}
	// Small batches and limits bring many batches to a key, and back-pressure.
	p.flags = []string{
		"--batch-messages", pick(random, "10", "50", "1000"),
		"--linger", pick(random, "0s", "1ms", "1ms", "1ms", "20ms"),
		"--memory-budget", pick(random, "64KiB", "32MiB"),
		"--max-outstanding-messages", pick(random, "100", "20000", "20000"),
		"--streams", pick(random, "1", "1", "3"),
		"--gzip=" + pick(random, "false", "false", "false", "true"),
	}
	switch p.job {
	case orderedRelay:
		p.keys = 1 + random.IntN(5)
	case count:
		// Each start then waits a minute for a dead process's leases, which is too long for the slice.
		p.exactlyOnce = p.exactlyOnce && seed > sliceSchedules
		p.flags = append(p.flags, "--window", pick(random, "100ms", "500ms"), "--watermark-delay", pick(random, "50ms", "500ms"))
	}
	for range 2 + random.IntN(4) {
		p.steps = append(p.steps, step{
			fault: &faults[random.IntN(len(faults))],
			after: time.Duration(random.IntN(600)) * time.Millisecond,
			// Some outlast the delivery timeout, and so restart the job.
			lasts: time.Duration(50+random.IntN(pick(random, 1000, 3500))) * time.Millisecond,
			seed:  random.Uint64(),
		})
	}
	// Any run of seeds as long as jobs times faults has each fault with each job.
	p.steps[0].fault = &faults[seed/len(jobs)%len(faults)]
	// A signal matters most while another fault is in force.
	if at := random.IntN(2 * len(p.steps)); at < len(p.steps) {
		during := time.Duration(random.Int64N(int64(p.steps[at].lasts) / 2)).Truncate(time.Millisecond)
		p.steps = slices.Insert(p.steps, at+1, step{fault: pick(random, &sigterm, &sigterm, &sigkill), after: during, seed: random.Uint64()})
	}
	if p.has(poison) {
		p.flags = append(p.flags, "--dead-letter-topic", deadTopic)
	}
	return p
}

func (p plan) has(fault string) bool {
	return slices.ContainsFunc(p.steps, func(s step) bool { return s.fault.name == fault })
}

func (p plan) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%+v %s", p.setting, strings.Join(p.flags, " "))
	for _, s := range p.steps {
		fmt.Fprintf(&text, "\n  after %v: %s (%v)", s.after, s.fault.name, s.lasts)
	}
	return text.String()
}

func TestSeedsDecidePlans(t *testing.T) {
	if a, b := newPlan(7, false), newPlan(7, false); !reflect.DeepEqual(a, b) {
		t.Errorf("one seed gave two plans:\n%v\n%v", a, b)
	}
	met := map[string]bool{}
	for seed := range sliceSchedules {
		p := newPlan(1+seed, false)
		met[string(p.job)+p.steps[0].fault.name] = true
	}
	if want := len(jobs) * len(faults); len(met) != want {
		t.Errorf("the slice has %d of the %d pairs of job and fault", len(met), want)
	}
}
