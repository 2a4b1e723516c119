package watermark

import (
	"math/rand/v2"
	"testing"
	"time"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return noon.Add(time.Duration(seconds * float64(time.Second))) }

func TestOneMessageASecondKeepsItSecondsBehind(t *testing.T) {
	e := New(PublishTimeDelay)
	for s := range 100 {
		now := at(float64(s))
		e.Observe(now, now, now)
		if lag := now.Sub(e.Advance(now, 0, time.Time{})); s > 3 && (lag < PublishTimeDelay || lag > 3*time.Second) {
			t.Fatalf("at %d s it is %v behind", s, lag)
		}
	}
}

func TestItFollowsADisorderedBacklogWithoutMakingItLate(t *testing.T) {
	for _, perSecond := range []int{5, 1000, 100_000} {
		e, random, dayAgo := New(PublishTimeDelay), rand.New(rand.NewPCG(1, 1)), at(-86400)
		for s := range 30 {
			now := at(float64(s))
			for i := range perSecond {
				progress := time.Duration((float64(s) + float64(i)/float64(perSecond)) * float64(20*time.Second))
				published := dayAgo.Add(progress - time.Duration(random.Int64N(int64(30*time.Second))))
				if published.Before(e.Current()) {
					t.Fatalf("at %d a second, a message is late by %v", perSecond, e.Current().Sub(published))
				}
				e.Observe(published, published, now)
			}
			e.Advance(now, 0, time.Time{})
		}
		if !e.Current().After(dayAgo) {
			t.Errorf("at %d a second it stayed at %v", perSecond, e.Current())
		}
	}
}

func TestOnlyQuietMovesItByItself(t *testing.T) {
	e := New(PublishTimeDelay)
	e.Raise(at(-100))
	e.Observe(noon, noon, noon)
	before := e.Advance(noon, 0, time.Time{})
	for s := range 600 {
		if got := e.Advance(at(float64(s)), time.Second, at(1)); !got.Equal(before) {
			t.Fatalf("it moved to %v with no quiet confirmed since", got)
		}
	}
	if got := e.Advance(at(601), 3*time.Second, at(600)); !got.Equal(at(598)) {
		t.Errorf("when idle it is at %v", got)
	}
}

func TestAPauseBeforeOrInABacklogIsNotIdleness(t *testing.T) {
	e := New(PublishTimeDelay)
	if got := e.Advance(at(10), 10*time.Second, at(10)); !got.IsZero() {
		t.Errorf("it moved to %v before the first delivery", got)
	}
	e.Observe(at(-3600), at(-3600), at(10))
	e.Advance(at(10), 0, time.Time{})
	if got := e.Advance(at(20), 10*time.Second, at(20)); got.After(at(-3600)) {
		t.Errorf("it moved to %v in a backlog", got)
	}
	if got := e.Advance(at(25), 15*time.Second, at(25)); !got.Equal(at(23)) {
		t.Errorf("after the backlog it is at %v", got)
	}
}

func TestItNeverPassesNowOrGoesBack(t *testing.T) {
	e := New(time.Second)
	e.Raise(at(-100))
	e.Observe(at(500), noon, noon)
	if got := e.Advance(noon, 0, time.Time{}); !got.Equal(at(-1)) {
		t.Errorf("got %v", got)
	}
	if got := e.Advance(at(-100), time.Hour, at(-100)); !got.Equal(at(-1)) {
		t.Errorf("after the clock was set back it is at %v", got)
	}
}

func TestLateMessagesAloneStillCloseWindowsAndCatchUp(t *testing.T) {
	e := New(time.Second)
	e.Raise(noon)
	s := 1.0
	for ; at(s - 60).Before(e.Current()); s++ {
		if s > 200 {
			t.Fatal("a producer that is a minute behind stays late")
		}
		e.Observe(at(s-60), at(s), at(s))
		e.Advance(at(s), 0, time.Time{})
	}
	if !e.Current().After(at(30)) {
		t.Errorf("it stood at %v for %v s", e.Current(), s)
	}
}

func TestABacklogThatStartsInItsMiddleIsNotLate(t *testing.T) {
	e := New(AttributeDelay)
	for s, minute := range []float64{20, 30, 0, 10} {
		now, event := at(float64(s)), at(-86400+60*minute)
		if event.Before(e.Current()) {
			t.Errorf("minute %v is late by %v", minute, e.Current().Sub(event))
		}
		e.Observe(event, now, now)
		e.Advance(now, 0, time.Time{})
	}
}

func TestAStuckClockCannotHoldIt(t *testing.T) {
	e, stuck := New(PublishTimeDelay), at(-86400)
	for s := range 10 {
		now := at(float64(s))
		e.Observe(now, now, now)
		e.Observe(stuck, now, now)
		e.Advance(now, 0, time.Time{})
	}
	if lag := at(9).Sub(e.Current()); lag > 3*time.Second {
		t.Errorf("it is %v behind", lag)
	}
}

func TestThereIsNoneUntilTheWaitAtTheStartIsOver(t *testing.T) {
	for name, idle := range map[string]bool{"under traffic": false, "when idle": true} {
		e := New(PublishTimeDelay)
		e.WaitAtStart(30 * time.Second)
		for s := range 40 {
			now, quiet := at(float64(s)), time.Hour
			if !idle {
				e.Observe(now, now, now)
				quiet = 0
			}
			if got := e.Advance(now, quiet, now); s < 28 && !got.IsZero() || s > 30 && got.IsZero() {
				t.Fatalf("%s, after %d s it is %v", name, s, got)
			}
		}
	}
}
