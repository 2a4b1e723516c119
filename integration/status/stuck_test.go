package status

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/testkit/browser"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestAHangingDoFn(t *testing.T) {
	s := newScene(t).start("shop", "")
	s.warmUp(1500)
	s.Publish("orders", pubsubtest.Text("hang", secret, secret)...)
	// Nobody looks before this, which must not change what the first look shows.
	s.process.AwaitStderr(`a step has been in one call for a long time.*step=status.checkStock for=3\ds stack=.*waitForWarehouse.*checkStock\)\.ProcessElement`)
	if read := s.status().Reads[0]; read.ReceivedPerSecond+read.AckedPerSecond > 0 {
		t.Errorf("a stuck read has the rates %v and %v", read.ReceivedPerSecond, read.AckedPerSecond)
	}
	r := s.pageSays(`^Step status.checkStock hangs: it has been in one call for \d+s, at jobs_test.go:\d+, and has put nothing out\.$`)
	if p := r.Problems[0]; len(r.Problems) != 1 || p.Step != "status.checkStock" || !strings.Contains(p.Stack, "status.waitForWarehouse") {
		t.Errorf("got %+v", r.Problems)
	}
	if step := r.Steps[1]; step.CallSeconds < 10 || *step.In != 1501 || *step.Out != 1501 || r.Steps[0].CallSeconds != 0 {
		t.Errorf("the step has been in its call for %v s, with %d in and %d out", step.CallSeconds, *step.In, *step.Out)
	}
	if read, h := r.Reads[0], holdOf(r, "read"); read.Unacked.Messages != 3 || h.Messages != 3 || time.Since(h.Oldest) < 10*time.Second || !strings.HasPrefix(read.Watermark.HeldBy, "the steps") {
		t.Errorf("got %+v", read)
	}
	s.await(`\nbeampubsub_step_call_seconds\{step="status.checkStock"\} \d\d`, func() string { return s.get("metrics") })

	t.Run("in a browser", func(t *testing.T) {
		tab := browser.Open(t)
		tab.Visit(s.url, 900, "light")
		if got := browser.Eval[string](tab, `document.title + ": " + document.querySelector(".step.bad .name").innerText`); got != "Stuck · beampubsub: status.checkStock" || tab.Errors != nil {
			t.Errorf("got %q, and the errors %q", got, tab.Errors)
		}
	})
}

func TestTheOneOfTwoLikeStepsThatHangsBehindAShuffle(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"First", "Second"} {
		t.Run(step, func(t *testing.T) {
			s := newScene(t).start("twice", step)
			s.warmUp(10)
			s.Publish("orders", pubsubtest.Text("hang")...)
			if r := s.pageSays(`^Step ` + step + `/status.checkStock hangs`); holdOf(r, "watermark").Messages != 1 {
				t.Errorf("got %+v", r.Reads)
			}
		})
	}
}

func TestAHangOutsideAnOrdinaryCall(t *testing.T) {
	t.Parallel()
	for place, sentence := range map[string]string{
		"Second Setup":       `Step Second/status.flush hangs: `,
		"First FinishBundle": `Step First/status.flush hangs: `,
		"TimestampFunc":      `Step source.Read hangs in status.timeOf: it has been in one call for \d+s, at jobs_test.go`,
		"First loop":         `Step First/status.flush has been in one call for \d+s, at jobs_test.go:\d+, and keeps putting elements out\.`,
	} {
		t.Run(place, func(t *testing.T) {
			s := newScene(t).start("places", place)
			s.order(1, 0)
			s.pageSays("^" + sentence)
		})
	}
}

func TestAHangInACombine(t *testing.T) {
	s := newScene(t).start("combine", "")
	s.order(1, 0)
	s.pageSays(`^Step CombinePerKey `)
	if p := s.status().Problems[0]; p.Kind != status.Hang || time.Since(p.Since) > time.Minute {
		t.Errorf("the first word of it is %+v", p)
	}
}

func TestARunOfSlowTimersIsNoHang(t *testing.T) {
	s := newScene(t).start("timers", "")
	s.order(50, 0)
	s.await(`user_total\{.*\} 50\n`, func() string {
		for _, step := range s.status().Steps {
			if step.CallSeconds >= 5 {
				t.Fatalf("%s seems to be in one call", step.Name)
			}
		}
		return s.get("metrics")
	})
}

// database listens, and ends each connection at once unless it is silent.
func database(t *testing.T, silent bool) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for !silent {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	return listener
}

func TestADatabaseThatIsDown(t *testing.T) {
	s, db := newScene(t), database(t, false)
	s.start("shop", db.Addr().String()).warmUp(10)
	must(t, db.Close())
	s.order(10, 0)
	r := s.pageSays(`^Every call of status.save fails, so something that it needs is down\. Its messages are kept, and 10 wait for a retry\. The last error: connecting to the database: .*connection refused$`)
	if step := r.Problems[0].Step; step != "process.Map(status.save)" {
		t.Errorf("the step is %q", step)
	}
	s.await("^10$", func() string { return fmt.Sprint(holdOf(s.status(), "slow_call").Messages) })
}

func TestADatabaseThatDoesNotAnswer(t *testing.T) {
	s := newScene(t).start("shop", database(t, true).Addr().String())
	s.order(10, 0)
	r := s.pageSays(`^Calls of status.save do not return, so it hangs, or something that it needs does not answer\. The oldest of 10 has lasted \d+s\.`)
	if step := r.Steps[2]; step.Name != r.Problems[0].Step || step.CallSeconds < 10 {
		t.Errorf("got %+v", step)
	}
	s.process.AwaitStderr(`a step has been in one call for a long time.*step=process.Map\(status.save\) for=3\ds stack=.*status\.save`)
}

func TestASilentNetwork(t *testing.T) {
	s := newScene(t).start("relay", "")
	s.warmUp(10)
	silence := s.Silence()
	r := s.pageSays(`^Pub/Sub does not answer for the subscription ` + orders + `, so the network or the service is down: `)
	if r.Problems[0].Subscription != orders {
		t.Errorf("got %+v", r.Problems)
	}
	silence.Heal()
	s.pageSays(`^None\.$`)
}

func TestALostRecord(t *testing.T) {
	s := newScene(t)
	must(t, os.WriteFile(s.recordOfAStoppedJob(), []byte("not a record"), 0o600))
	s.start("windows", "").pageSays(`^The progress record .*progress was lost, in whole or in part, so what the last run had in flight may be counted twice`)
}

func (s *scene) recordOfAStoppedJob() string {
	s.start("windows", "").warmUp(1)
	s.process.Signal(syscall.SIGTERM)
	s.process.Wait(time.Minute)
	records, _ := filepath.Glob(filepath.Join(testbinary.StateDir(s.t), "*", "progress"))
	if len(records) != 1 {
		s.t.Fatalf("the records are %q", records)
	}
	return records[0]
}

func TestAProducerWhoseClockIsBehind(t *testing.T) {
	s := newScene(t).start("windows", "")
	s.warmUp(10)
	s.order(5, 10*time.Minute)
	s.order(5, 0)
	s.pageSays(`^A producer's clock is behind by 10m0s, or it sends old events: 5 of the last 10 messages of ` + orders + ` .*, such as message \w+\. They come too late`)
}

func TestAProducerThatHoldsTheWatermarkBack(t *testing.T) {
	s := newScene(t)
	s.order(5, time.Hour)
	s.start("windows", "")
	s.pageSays(`^A producer's clock is behind by 1h0m, .* They hold the watermark back`)
	s.await(`^36\d\d.* the (oldest event time|watermark delay of 1s, behind the newest)`, func() string {
		s.order(1, time.Hour)
		w := s.status().Reads[0].Watermark
		return fmt.Sprint(w.LagSeconds, " ", w.HeldBy)
	})
}

func TestACallThatIsRetried(t *testing.T) {
	s := newScene(t).start("shop", "")
	s.Publish("orders", pubsubtest.Text("refuse")...)
	s.await(`^Calls of status.save have failed, and are being retried for 1 of its elements\. The last error: the row is locked$`, func() string {
		s.order(1, 0)
		return s.firstProblem()
	})
}

func TestADoFnThatIsRetriedUntilItsMessageIsSetAside(t *testing.T) {
	s := newScene(t).start("shop", "")
	s.warmUp(1)
	s.Publish("orders", pubsubtest.Text("fail")...)
	if r := s.pageSays(`status.checkStock .*The last error: the stock service is away$`); r.Problems[0].Step != "status.checkStock" {
		t.Errorf("got %+v", r.Problems)
	}
	s.Await("dead", 1)
	s.pageSays(`^None\.$`)
}

func TestAStandbyAndASilentInput(t *testing.T) {
	s := newScene(t).start("windows", "")
	s.warmUp(1)
	leader := *s
	if r := s.start("windows", "").pageSays(`^This process is a standby\. Another one runs the job`); len(r.Steps)+len(r.Reads) > 0 {
		t.Errorf("a standby shows %+v", r)
	}
	leader.pageSays(`^No message has come from ` + orders + ` for 3\ds, although Pub/Sub answers\.`)
	leader.process.Signal(syscall.SIGTERM)
	s.pageSays(`^None\.$`)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
