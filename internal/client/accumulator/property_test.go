package accumulator

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// Replay one seed with: go test -run 'TestRandomSchedules/^17$'
func TestRandomSchedules(t *testing.T) {
	const seeds = 400
	var total Counts
	ran := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			ran++
			synctest.Test(t, func(t *testing.T) { runSchedule(t, seed, &total) })
		})
	}
	if ran == seeds && min(total.Published, total.Poison, total.Undelivered) < seeds {
		t.Errorf("the schedules hardly reach some outcome: %+v", total)
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func runSchedule(t *testing.T, seed uint64, total *Counts) {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &service{
		t: t, random: rand.New(rand.NewPCG(seed, 1)), faultRate: pick(r, 0, 0.1, 0.5),
		busy: map[laneKey]bool{}, stored: map[string]int{}, repeats: map[string]int{},
	}
	config := testConfig()
	config.BatchMessages, config.BatchBytes = pick(r, 1, 4, 1000), pick(r, 150, 1000, 1_000_000)
	config.Linger, config.MaxInFlight = pick(r, 0, time.Millisecond, 200*time.Millisecond), pick(r, 1, 3, 100)
	config.Budget, config.MaxRefusals = pick(r, 200, 2000, 1_000_000), pick(r, 0, 2, 100)
	config.DeliveryTimeout, config.Send = pick(r, 2*time.Second, time.Minute), s.send
	// An expiry is a legal outcome, and would hide a batch that nothing was going to send.
	expired := config.Expired
	config.Expired = func(topic string, cause error) error {
		s.accumulator.expectNothingStranded(t)
		return expired(topic, cause)
	}
	a := New(config)
	s.accumulator = a

	var running sync.WaitGroup
	clients := make([]*client, 1+r.IntN(4))
	for i := range clients {
		c := &client{name: fmt.Sprint(i), random: rand.New(rand.NewPCG(seed, uint64(2+i))), outcomes: map[string][]Outcome{}}
		clients[i] = c
		running.Go(func() { c.run(t.Context(), a) })
	}
	time.Sleep(pick(r, 0, 50*time.Millisecond, time.Second, time.Hour, time.Hour))
	if r.IntN(2) == 0 {
		ctx, cancel := context.WithTimeout(t.Context(), pick(r, time.Millisecond, time.Hour))
		_ = a.Close(ctx) // Any result is legal here.
		cancel()
	}
	a.Abort()
	running.Wait()
	time.Sleep(time.Hour) // For calls that ignore their context.

	expectEmpty(t, a)
	for _, c := range clients {
		c.check(t, s)
		counts := c.bundle.Counts()
		total.Published += counts.Published
		total.Poison += counts.Poison
		total.Undelivered += counts.Undelivered
	}
}

// service fails at random, and checks what must hold during every call.
type service struct {
	t           *testing.T
	accumulator *Accumulator
	faultRate   float64

	mu      sync.Mutex
	random  *rand.Rand
	busy    map[laneKey]bool
	calls   int
	sending int            // The cost of what is in flight.
	log     []string       // Payloads, by their first arrival.
	stored  map[string]int // Arrivals by payload.
	repeats map[string]int // Arrivals whose reply was lost.
}

func (s *service) send(ctx context.Context, request Request) Reply {
	sent := payloads(request)
	fault, latency, leave := s.enter(request)
	defer leave()
	switch fault {
	case "hang":
		<-ctx.Done()
		return Reply{Verdict: Retry, Err: ctx.Err()}
	case "deaf":
		time.Sleep(90 * time.Second)
		if !slices.Equal(sent, payloads(request)) {
			s.t.Error("a request changed during its call")
		}
		return Reply{Verdict: Retry, Err: errOutage}
	}
	// In a bubble, a timer that is due at once can crash Go's race detector.
	if latency > 0 {
		select {
		case <-time.After(latency):
		case <-ctx.Done():
			return Reply{Verdict: Retry, Err: ctx.Err()}
		}
	}
	reply := verdictOn(sent)
	switch {
	case fault == "outage":
		return Reply{Verdict: Retry, Err: errOutage}
	case fault == "denied":
		return Reply{Verdict: Fatal, Err: errDenied}
	case reply.Verdict == Refused:
		return reply
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, payload := range sent {
		if s.stored[payload]++; s.stored[payload] == 1 {
			s.log = append(s.log, payload)
		}
		if fault == "lost reply" {
			s.repeats[payload]++
			reply = Reply{Verdict: Retry, Err: errOutage}
		}
	}
	return reply
}

func (s *service) enter(request Request) (fault string, latency time.Duration, leave func()) {
	a, messages := s.accumulator, parse(request).Messages
	lane, cost := laneKey{request.Topic, messages[0].OrderingKey}, 0
	for _, m := range messages {
		cost += min(len(m.Data)+messageOverhead, a.config.Budget)
		if m.OrderingKey != lane.orderingKey {
			s.t.Error("a request has two ordering keys")
		}
	}
	if len(messages) > a.config.BatchMessages || len(messages) > 1 && request.Bytes > a.config.BatchBytes {
		s.t.Errorf("a request has %d messages and %d bytes", len(messages), request.Bytes)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[lane] || s.calls == a.config.MaxInFlight {
		s.t.Errorf("one call too many, for %v, beside %d", lane, s.calls)
	}
	s.busy[lane] = lane.orderingKey != ""
	s.calls++
	s.sending += cost
	if held, used := a.held(); s.sending+held > used || used > a.config.Budget {
		s.t.Errorf("%d bytes are in flight and %d queued; the budget has given %d of %d", s.sending, held, used, a.config.Budget)
	}
	if s.random.Float64() < s.faultRate {
		fault = pick(s.random, "outage", "outage", "outage", "outage", "lost reply", "lost reply", "lost reply", "hang", "hang", "deaf", "denied")
	}
	return fault, pick(s.random, 0, time.Millisecond, 30*time.Millisecond), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.busy[lane] = false
		s.calls--
		s.sending -= cost
	}
}

// held returns the cost of what is queued, and what the budget has given out.
func (a *Accumulator) held() (queued, used int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.lanes {
		for _, b := range l.queue {
			for _, e := range b.entries {
				queued += e.cost
			}
		}
	}
	return queued, a.budget.used
}

// expectNothingStranded needs the lock. Each queue must wait for a timer or a call.
func (a *Accumulator) expectNothingStranded(t *testing.T) {
	for key, l := range a.lanes {
		switch {
		case len(l.queue) == 0, l.queue[0].backoff != nil, l.lingers && a.linger != nil:
		case l.ordered() && l.inFlight > 0, l.hasTurn && a.senders == a.config.MaxInFlight:
		default:
			t.Errorf("nothing will send the batches of %v", key)
		}
	}
}

// client runs one bundle.
type client struct {
	name   string
	random *rand.Rand
	bundle *Group

	hasPlace  bool
	appended  []connector.Message
	rejected  bool // An invalid message failed the bundle.
	succeeded bool
	outcomes  map[string][]Outcome
}

func (c *client) run(ctx context.Context, a *Accumulator) {
	r := c.random
	time.Sleep(pick(r, 0, 0, 20*time.Millisecond, 3*time.Second))
	c.hasPlace = r.IntN(4) > 0
	c.bundle = a.Begin(Wants{Published: true, Failures: c.hasPlace})
	defer c.bundle.End()
	defer c.take()

	badRate := pick(r, 0, 0.05, 0.3)
	for i := range r.IntN(60) {
		m := connector.Message{Topic: pick(r, testTopic, testTopic+"2"), OrderingKey: pick(r, "", "a", "b")}
		kind := "good"
		if r.Float64() < badRate {
			kind = pick(r, "bad", "bad", "invalid")
		}
		if kind == "invalid" {
			m.Attributes = map[string]string{"": ""}
		}
		m.Data = fmt.Appendf(nil, "%s %s/%d %s", kind, c.name, i, strings.Repeat(".", pick(r, 0, 10, 200)))
		if err := c.bundle.Append(ctx, &m, nil, string(m.Data)); err != nil {
			c.rejected = kind == "invalid"
			break
		}
		c.appended = append(c.appended, m)
		switch r.IntN(20) {
		case 0:
			_ = c.bundle.Wait(ctx) // The next call repeats its error.
		case 1, 2:
			time.Sleep(pick(r, time.Millisecond, 100*time.Millisecond))
		case 3, 4:
			c.take()
		}
	}
	if r.IntN(6) > 0 { // Or else the bundle fails elsewhere.
		c.succeeded = c.bundle.Wait(ctx) == nil
	}
}

func (c *client) take() {
	for _, o := range c.bundle.Take() {
		c.outcomes[o.Tag.(string)] = append(c.outcomes[o.Tag.(string)], o)
	}
}

func (c *client) check(t *testing.T, s *service) {
	counts := c.bundle.Counts()
	extra := counts.Published + counts.Poison + counts.Undelivered - len(c.appended)
	if extra != 0 && (extra != 1 || !c.rejected) {
		t.Errorf("bundle %s: %d messages have the outcomes %+v", c.name, len(c.appended), counts)
	}

	type progress struct {
		position int
		broken   bool
	}
	lanes := map[laneKey]progress{}
	for _, m := range c.appended {
		payload := string(m.Data)
		kind, _, _ := strings.Cut(payload, " ")
		outcomes := c.outcomes[payload]
		if len(outcomes) > 1 || c.succeeded && len(outcomes) == 0 {
			t.Errorf("%q has %d outcomes", payload, len(outcomes))
		}
		for _, o := range outcomes {
			want := map[string]connector.Reason{"bad": connector.Refused, "invalid": connector.Invalid}[kind]
			if o.Reason != want || string(o.Message.Data) != payload || o.Message.Topic != m.Topic ||
				want == "" && (o.Message.ID != payload || s.stored[payload] == 0) {
				t.Errorf("%q has the outcome %+v", payload, o)
			}
		}
		if s.stored[payload] > 1+s.repeats[payload] {
			t.Errorf("%q was published %d times", payload, s.stored[payload])
		}

		if m.OrderingKey == "" {
			continue
		}
		key := laneKey{m.Topic, m.OrderingKey}
		lane := lanes[key]
		if position := slices.Index(s.log, payload); position < 0 {
			lane.broken = lane.broken || kind == "good" || !c.hasPlace
		} else if lane.broken || position < lane.position {
			t.Errorf("%q overtook an earlier message of %v", payload, key)
		} else {
			lane.position = position
		}
		lanes[key] = lane
	}
}
