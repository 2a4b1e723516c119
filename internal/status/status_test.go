package status

import (
	"bytes"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/internal/metrics"
)

func whats() (texts []string) {
	for _, p := range Now().Problems {
		texts = append(texts, p.What)
	}
	return texts
}

func TestTheLikeliestCauseComesFirstAndOnce(t *testing.T) {
	now := time.Now()
	defer Watch(func(r *Report) {
		r.Add(Problem{Kind: SilentInput, What: "silent", Since: now.Add(-time.Hour)})
		r.Add(Problem{Kind: Waiting, What: "waits", StepID: StepID{1, "sink.Write"}, Since: now.Add(-time.Minute)})
		r.Add(Problem{Kind: Outage, What: "down, says a later worker", StepID: StepID{1, "price"}, Since: now})
		r.Add(Problem{Kind: Outage, What: "down", StepID: StepID{1, "price"}, Since: now.Add(-time.Second)})
		r.Add(Problem{Kind: Outage, What: "down in another job", StepID: StepID{2, "price"}, Since: now})
	})()
	if got, want := whats(), []string{"down", "down in another job", "waits", "silent"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFlagKeepsItsFirstTimeAndLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f Flag
		began := time.Now()
		f.RaiseFor(time.Minute, Problem{Kind: Retrying, What: "first"})
		time.Sleep(50 * time.Second)
		f.RaiseFor(time.Minute, Problem{Kind: Retrying, What: "second"})
		time.Sleep(50 * time.Second)
		if got := Now().Problems; len(got) != 1 || got[0].What != "second" || !got[0].Since.Equal(began) {
			t.Errorf("got %+v", got)
		}
		time.Sleep(11 * time.Second)
		if got := whats(); got != nil {
			t.Errorf("after its time, got %q", got)
		}
	})
}

func TestAFailureStopsWorkUntilSomethingIsAckedAndShowsNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := WatchFailures()
		defer f.Close()
		f.Note(errors.New("earlier"))
		f.Note(errors.New(`main.total failed: no (on key "ann\"@example.com" in the global window)` + "\ngoroutine 7 [running]:"))
		const want = "The job has failed 2 times, last 0s ago. The cause: main.total failed: no (on a row of the global window)"
		if p := Now().Problems[0]; p.Kind != Failure || p.What != want {
			t.Errorf("got %+v", p)
		}
		metrics.ForSource("projects/p/subscriptions/s").Acked.Inc()
		if p := Now().Problems[0]; p.Kind != Restarted {
			t.Errorf("after an ack, got %+v", p)
		}
		time.Sleep(failuresShownFor)
		if got := whats(); got != nil {
			t.Errorf("long after, got %q", got)
		}
	})
}

func TestAQuoteKeepsTheCauseAndNoElement(t *testing.T) {
	for text, want := range map[string]string{
		"failed to connect:\n\t127.0.0.1:5432: connection refused":         "failed to connect: 127.0.0.1:5432: connection refused",
		"panic: \tencoding element KV<ann,\n\t4111> with coder W<KV>\nNaN": "panic: encoding an element: NaN",
		"a DoFn failed: panic: \tencoding element KV<ann,":                 "a DoFn failed: panic: encoding an element:",
	} {
		if got := Quote(errors.New(text)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestARateFallsToZeroWhenNothingMoves(t *testing.T) {
	var r Rate
	began, rate := time.Now(), 0.0
	for i := range 600 {
		rate = r.Observe(int64(50*i), began.Add(time.Duration(i)*100*time.Millisecond))
	}
	if rate != 500 || len(r.samples) > 22 {
		t.Errorf("the rate is %v, from %d samples", rate, len(r.samples))
	}
	r.Observe(50*599, began.Add(61*time.Second))
	if rate = r.Observe(50*599, began.Add(75*time.Second)); rate != 0 {
		t.Errorf("the rate of a stuck job is %v", rate)
	}
}

func TestAnAlarmLogsAtGrowingIntervals(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	synctest.Test(t, func(*testing.T) {
		var a Alarm
		for _, length := range []time.Duration{500 * time.Second, 29 * time.Second, 31 * time.Second} { // Three calls, one after the other.
			for began := time.Now(); time.Since(began) <= length; time.Sleep(time.Second) {
				a.Check("main.slow", began, time.Now(), "frames")
			}
		}
	})
	var ages []string
	for _, line := range regexp.MustCompile(`step=main.slow for=(\S+) stack=frames`).FindAllStringSubmatch(log.String(), -1) {
		ages = append(ages, line[1])
	}
	if got, want := strings.Join(ages, " "), "30s 1m0s 2m0s 4m0s 8m0s 30s"; got != want {
		t.Errorf("logged at %s, want %s", got, want)
	}
}
