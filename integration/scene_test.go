package integration

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// The resources of every scene.
const (
	inTopic        = "input"
	inSubscription = "input-reader"
	outTopic       = "output"
)

// job is a command that reads inSubscription and writes outTopic.
type job string

const (
	relay        job = "relay"
	orderedRelay job = "ordered relay"
	count        job = "count"
)

var jobArguments = map[job][]string{
	relay:        {"relay"},
	orderedRelay: {"relay", "--ordered"},
	count:        {"count", "--key-attribute", tagAttribute},
}

// setting describes a scene.
type setting struct {
	job         job
	emulator    bool
	exactlyOnce bool
	bytes, keys int
	// throughMap replaces the relay command with a program that calls process.Map.
	throughMap bool
}

// scene is a broker of its own, with a job's input and output and their ledger.
type scene struct {
	*pubsubtest.Kit
	*ledger
	setting
	t testing.TB
	// address is where commands connect, which may be a proxy.
	address string
	// audits are subscriptions to outTopic: one for each time that it was created.
	audits []string
}

func newScene(t testing.TB, given setting) *scene {
	t.Helper()
	var options []pubsubtest.Option
	if given.emulator {
		options = append(options, pubsubtest.Emulator())
	}
	s := &scene{
		Kit:     pubsubtest.New(t, options...),
		ledger:  &ledger{stationery: stationery{Bytes: cmp.Or(given.bytes, 256), Keys: given.keys, Salt: rand.Uint32()}},
		setting: given,
		t:       t,
	}
	s.Timeout, s.address = patience, s.Addr()
	s.createInput()
	s.createOutput()
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("ledger %+v\nsubscription %+v", s.balance(), s.input())
		}
	})
	return s
}

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) createInput() {
	var options []pubsubtest.SubscriptionOption
	if s.job == orderedRelay {
		options = append(options, pubsubtest.Ordered())
	}
	if s.exactlyOnce {
		options = append(options, pubsubtest.ExactlyOnce())
	}
	s.must(s.CreateSubscription(inTopic, inSubscription, options...))
}

func (s *scene) createOutput() {
	s.audits = append(s.audits, "audit-"+strconv.Itoa(len(s.audits)))
	s.must(s.CreateSubscription(outTopic, s.audits[len(s.audits)-1]))
}

func (s *scene) input() pubsubtest.Stats { return s.Stats(inSubscription) }

// send publishes the next n messages.
func (s *scene) send(n int) { s.publish(s.issue(n)) }

func (s *scene) publish(numbers []int) {
	messages := make([]connector.Message, len(numbers))
	for i, n := range numbers {
		messages[i] = s.message(n)
	}
	// A request has one key, so this makes them few.
	slices.SortStableFunc(messages, func(a, b connector.Message) int { return cmp.Compare(a.OrderingKey, b.OrderingKey) })
	s.Publish(inTopic, messages...)
}

// sendUntil keeps traffic up, at about 1,000 messages a second.
func (s *scene) sendUntil(what string, condition func() bool) {
	s.t.Helper()
	s.Eventually(what, func() bool {
		s.send(20)
		return condition()
	})
}

// collect enters what has been published since the last call, in that order.
func (s *scene) collect() {
	for _, audit := range s.audits {
		messages := s.Drain(audit)
		// Both brokers count up their IDs, but need not deliver in that order.
		slices.SortFunc(messages, func(a, b connector.Message) int {
			return cmp.Or(cmp.Compare(len(a.ID), len(b.ID)), cmp.Compare(a.ID, b.ID))
		})
		for _, m := range messages {
			if s.job != count {
				s.enterCopy(m)
				continue
			}
			var row struct {
				Key   string
				Count int
			}
			_ = json.Unmarshal(m.Data, &row) // An empty row is entered as corrupt.
			s.enterCount(row.Key, row.Count)
		}
	}
}

// requireNoEarlyAck fails if more messages are acked than have come out. A crash
// at this instant would lose the difference.
func (s *scene) requireNoEarlyAck() {
	s.t.Helper()
	unacked := s.input().Backlog
	s.collect()
	if missing := s.balance().Lost; missing > unacked {
		s.t.Fatalf("messages were acked before they were published: %d have not come out, and only %d are unacked", missing, unacked)
	}
}

// settle waits until all input is acked, and fails unless all of it came out intact.
func (s *scene) settle() balance {
	s.t.Helper()
	s.AwaitAcked(inSubscription)
	s.collect()
	return s.requireWhole(s.t)
}

// process is a running job.
type process struct {
	*testbinary.Process
	t      testing.TB
	budget time.Duration
}

// start runs the scene's job, with a budget for its stop.
func (s *scene) start(budget time.Duration, flags ...string) process {
	s.t.Helper()
	arguments := slices.Concat(jobArguments[s.job], flags, []string{
		"--emulator", s.address, "--project", pubsubtest.Project,
		"--subscription", inSubscription, "--topic", outTopic, "--shutdown-timeout", budget.String(),
	})
	if s.throughMap {
		return process{testbinary.StartCommand(s.t, mapRelayCommand(arguments)), s.t, budget}
	}
	return process{testbinary.Start(s.t, arguments...), s.t, budget}
}

func (p process) hasExited() bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}

// terminate sends SIGTERM, and fails unless the process is gone in time.
func (p process) terminate() (result testbinary.Result, took time.Duration) {
	p.t.Helper()
	began := time.Now()
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.Exited():
	case <-time.After(p.budget + stopGrace):
		p.t.Fatalf("the stop overran: the process still runs %v after SIGTERM, with a budget of %v", time.Since(began), p.budget)
	}
	result, took = p.result(), time.Since(began)
	// The command's last resort keeps its own promise, but a library user has none.
	if strings.Contains(result.Stderr, "the stop did not end within") {
		p.t.Fatalf("the stop overran, and the process had to end itself: %v", result)
	}
	return result, took
}

// terminateCleanly also demands status 0.
func (p process) terminateCleanly() time.Duration {
	p.t.Helper()
	result, took := p.terminate()
	if result.Status != 0 {
		p.t.Fatalf("the stop was not clean: %v", result)
	}
	return took
}

// result waits for the exit, and fails if it was a crash.
func (p process) result() testbinary.Result {
	p.t.Helper()
	result := p.Wait(patience)
	if result.Status > 1 || strings.Contains(result.Stderr, "panic:") {
		p.t.Fatalf("the process crashed: %v", result)
	}
	return result
}
