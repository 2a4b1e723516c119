package pubsubtest_test

import (
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestKit(t *testing.T) {
	var address string
	t.Run("use", func(t *testing.T) {
		ps := pubsubtest.New(t, pubsubtest.Topic("orders", "first", "second"))
		address = ps.Connection().Emulator
		ps.Publish("orders", pubsubtest.Text("a", "b", "c")...)
		if got := pubsubtest.Payloads(ps.Await("first", 2)); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("Await gave %q", got)
		}
		if got := pubsubtest.Payloads(ps.Drain("first")); !slices.Equal(got, []string{"c"}) {
			t.Errorf("Drain gave %q", got)
		}
		ps.AwaitAcked("first")
		if got := broker.At(address).Stats(ps.Subscription("second")).Backlog; got != 3 {
			t.Errorf("the other subscription holds %d", got)
		}
	})
	if conn, err := net.Dial("tcp", address); err == nil || broker.At(address) != nil {
		t.Errorf("the server outlived its test: %v", conn)
	}
}

// ending records how the kit ends a test.
type ending struct {
	testing.TB
	report string
}

func (e *ending) Fatalf(format string, args ...any) { e.end("FAIL " + fmt.Sprintf(format, args...)) }
func (e *ending) Skipf(format string, args ...any)  { e.end("SKIP " + fmt.Sprintf(format, args...)) }

func (e *ending) end(report string) {
	e.report = report
	runtime.Goexit()
}

func wantEnding(t *testing.T, want string, run func(testing.TB)) {
	t.Helper()
	e, done := &ending{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		run(e)
	}()
	<-done
	if !strings.Contains(e.report, want) {
		t.Errorf("the test ended with %q, want %q", e.report, want)
	}
}

func TestKitFailsWithTheCause(t *testing.T) {
	for want, run := range map[string]func(*pubsubtest.Kit){
		`received 1 of 2 messages from "projects/test-project/subscriptions/sub": gave up after 10ms`: func(ps *pubsubtest.Kit) { ps.Await("sub", 2) },

		`"sub" still has unacked messages`: func(ps *pubsubtest.Kit) { ps.AwaitAcked("sub") },
		`not found (resource=misspelt)`:    func(ps *pubsubtest.Kit) { ps.AwaitAcked("misspelt") },
		`not found (resource=missing)`:     func(ps *pubsubtest.Kit) { ps.Await("missing", 1) },
		`neither data nor an attribute`:    func(ps *pubsubtest.Kit) { ps.Publish("top", connector.Message{}) },
		`waiting for the impossible`:       func(ps *pubsubtest.Kit) { ps.Eventually("the impossible", func() bool { return false }) },
	} {
		wantEnding(t, want, func(t testing.TB) {
			ps := pubsubtest.New(t, pubsubtest.Topic("top", "sub"))
			ps.Publish("top", pubsubtest.Text("x")...)
			ps.Timeout = 10 * time.Millisecond
			run(ps)
		})
	}
	wantEnding(t, "3 to 255", func(t testing.TB) { pubsubtest.New(t, pubsubtest.Topic("in")) })
}

func TestMissingEmulator(t *testing.T) {
	t.Setenv("CLOUDSDK_ROOT_DIR", t.TempDir())
	for ci, want := range map[string]string{"": "SKIP", "true": "FAIL"} {
		t.Setenv("CI", ci)
		wantEnding(t, want+" pubsubtest: the Pub/Sub emulator of the Google Cloud SDK is not installed", func(t testing.TB) {
			pubsubtest.New(t, pubsubtest.Emulator())
		})
	}
}

func TestPublishAtSetsThePublishTime(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("orders", "orders-in"))
	for _, at := range []time.Time{time.Date(2020, 2, 29, 12, 0, 0, 123456789, time.UTC), time.Now().Add(time.Hour)} {
		ps.PublishAt("orders", at, pubsubtest.Text("tea", "milk")...)
		for _, m := range ps.Await("orders-in", 2) {
			if !m.PublishTime.Equal(at) {
				t.Errorf("got %v, want %v", m.PublishTime, at)
			}
		}
	}
	if err := ps.SendAt("orders", time.Time{}, pubsubtest.Text("tea")...); err == nil {
		t.Error("a time that the broker cannot store was accepted")
	}
}
