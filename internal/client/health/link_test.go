package health

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/beampubsub/beampubsub/connector"
)

var errSilent = errors.New("silent")

// fresh starts a test with no links, and returns what is logged during it.
func fresh(t *testing.T) *strings.Builder {
	clear(links.routes)
	clear(links.answered)
	log, before := &strings.Builder{}, slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return log
}

func open(kind Kind) *Link { return NewLink(kind, "orders", connector.Connection{Emulator: "a:1"}) }

func wantOutage(t *testing.T, when string, want error) {
	t.Helper()
	var got error
	if outages := Outages(); len(outages) > 0 {
		got = outages[0].Err
	}
	if !errors.Is(got, want) {
		t.Errorf("%s: outage = %v, want %v", when, got, want)
	}
	for _, value := range links.connected() {
		if (value == 1) != (want == nil) {
			t.Errorf("%s: connected = %v with outage %v", when, value, want)
		}
	}
}

func TestOnlyASourceWaitsForItsFirstAnswer(t *testing.T) {
	fresh(t)
	defer open(SinkLink).Close()
	wantOutage(t, "idle sink", nil)
	source := open(SourceLink)
	if len(Outages()) != 1 {
		t.Error("a source is ready before its first answer")
	}
	source.Up()
	wantOutage(t, "answered", nil)
}

func TestAnOutageSpansRestartsAndIsLoggedOnce(t *testing.T) {
	log := fresh(t)
	defer BeginRun()()
	for range 3 {
		l := open(SinkLink)
		l.Down(errSilent)
		l.Down(errSilent)
		wantOutage(t, "down", errSilent)
		l.Close()
		wantOutage(t, "between attempts", errSilent)
	}
	l := open(SinkLink)
	wantOutage(t, "before the new attempt's first answer", errSilent)
	l.Up()
	l.Up()
	wantOutage(t, "recovered", nil)
	if got := log.String(); strings.Count(got, "cannot reach") != 1 || strings.Count(got, "answers again") != 1 {
		t.Errorf("want one line for each change of state, got:\n%s", got)
	}
}

func TestAHealthyLinkDoesNotHideAFailingOne(t *testing.T) {
	fresh(t)
	failing, healthy := open(SinkLink), open(SinkLink)
	failing.Down(errSilent)
	healthy.Up()
	wantOutage(t, "one of two down", errSilent)
}

func TestTheEndOfARunClearsItsOutage(t *testing.T) {
	fresh(t)
	end := BeginRun()
	prompt, abandoned := open(SourceLink), open(SinkLink)
	prompt.Down(errSilent)
	abandoned.Down(errSilent)
	prompt.Close()
	end()
	abandoned.Close()
	abandoned.Down(errSilent)
	wantOutage(t, "after the run", nil)
	if len(links.routes) != 0 {
		t.Errorf("%d routes are still remembered", len(links.routes))
	}
}

func TestAMarkLapsesWhenNoAttemptFollows(t *testing.T) {
	fresh(t)
	synctest.Test(t, func(t *testing.T) {
		l := open(SourceLink)
		l.Down(errSilent)
		l.Close()
		time.Sleep(markLifetime - time.Second)
		wantOutage(t, "within the lifetime", errSilent)
		time.Sleep(time.Second)
		wantOutage(t, "after it", nil)
	})
}

func TestEverAnsweredIsKeptByEndpoint(t *testing.T) {
	fresh(t)
	first := open(SourceLink)
	if first.EverAnswered() {
		t.Error("true before any answer")
	}
	first.Up()
	first.Close()
	if !open(SinkLink).EverAnswered() {
		t.Error("false for a later link to the same endpoint")
	}
	if NewLink(SourceLink, "orders", connector.Connection{Emulator: "b:1"}).EverAnswered() {
		t.Error("true for another endpoint")
	}
}

func TestGaugesFollowPrometheusConventions(t *testing.T) {
	fresh(t)
	defer open(SourceLink).Close()
	defer open(SinkLink).Close()
	problems, err := testutil.CollectAndLint(Collector())
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}
