package accumulator

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

func TestABatchGoesWhenFullLingeredOrFlushed(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.BatchMessages, c.BatchBytes, c.Linger = 3, 100, time.Second }, func(t *testing.T, f *fixture) {
		b := f.Begin(Wants{})
		f.put(b, "", "a", "b", "c", "d")
		f.expectCalls("[[a b c]]")
		time.Sleep(time.Second - time.Nanosecond)
		f.expectCalls("[[a b c]]")
		time.Sleep(time.Nanosecond)
		f.expectCalls("[[a b c] [d]]")

		f.calls = nil
		wide := strings.Repeat("w", 60)
		f.put(b, "k", wide, wide)
		f.expectCalls(fmt.Sprintf("[[%s]]", wide))
		began := time.Now()
		f.expectWait(b, nil)
		if waited := time.Since(began); waited != 0 {
			t.Errorf("Wait lingered for %v", waited)
		}
	})
}

func TestMessagesThatComeFarApartDoNotLinger(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Linger = time.Second }, func(_ *testing.T, f *fixture) {
		b := f.Begin(Wants{})
		f.put(b, "", "a")
		time.Sleep(2 * time.Second)
		f.put(b, "", "b")
		f.expectCalls("[[a] [b]]")

		f.put(b, "", "c", "d", "e")
		time.Sleep(2 * time.Second)
		f.put(b, "", "f")
		f.expectCalls("[[a] [b] [c d e]]")
	})
}

func TestLanesTakeTurns(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.BatchMessages, c.MaxInFlight = 1, 1 }, func(_ *testing.T, f *fixture) {
		gate := f.hold()
		b := f.Begin(Wants{})
		f.put(b, "", "a1", "a2", "a3", "a4")
		f.put(b, "b", "b1")
		f.put(b, "c", "c1")
		close(gate)
		f.expectCalls("[[a1] [a2] [b1] [c1] [a3] [a4]]")
	})
}

func TestKeysGoInParallelWithOneBatchEach(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Linger = 0 }, func(_ *testing.T, f *fixture) {
		f.hold()
		b := f.Begin(Wants{})
		f.put(b, "a", "a1", "a2")
		synctest.Wait()
		f.put(b, "b", "b1", "b2")
		f.expectCalls("[[a1] [b1]]")
	})
}

func TestARetryIsFrozenAndNotOvertaken(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Linger = 0 }, func(_ *testing.T, f *fixture) {
		began := time.Now()
		f.answer = func(_ context.Context, r Request) Reply {
			if time.Since(began) == 0 {
				return Reply{Verdict: Retry, Err: errOutage}
			}
			return verdictOn(payloads(r))
		}
		b := f.Begin(Wants{})
		f.put(b, "k", "1")
		synctest.Wait()
		f.put(b, "k", "2", "3")
		f.expectWait(b, nil)
		f.expectCalls("[[1] [1] [2 3]]")
	})
}

func TestAnOutageBacksOffWarnsOnceAndEndsAtTheDeadline(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	inFakeTime(t, nil, func(t *testing.T, f *fixture) {
		f.answer = func(context.Context, Request) Reply { return Reply{Verdict: Retry, Err: errOutage} }
		began := time.Now()
		b := f.Begin(Wants{Failures: true})
		f.put(b, "a", "1")
		f.put(b, "b", "2")
		f.expectWait(b, errOutage)
		synctest.Wait()
		if took := time.Since(began); took != time.Minute || len(f.calls) > 100 || len(b.Take()) > 0 {
			t.Errorf("%d calls in %v", len(f.calls), took)
		}
		if strings.Count(log.String(), "stalled") != 1 || !strings.Contains(log.String(), "waited=15s") {
			t.Errorf("logged: %s", &log)
		}
	})
}

func TestASlowLinkGetsLongerAttempts(t *testing.T) {
	inFakeTime(t, nil, func(_ *testing.T, f *fixture) {
		f.answer = func(ctx context.Context, r Request) Reply {
			select {
			case <-time.After(15 * time.Second):
				return verdictOn(payloads(r))
			case <-ctx.Done():
				return Reply{Verdict: Retry, Err: ctx.Err()}
			}
		}
		b := f.Begin(Wants{})
		f.put(b, "", "1")
		f.expectWait(b, nil)
		f.expectCalls("[[1] [1]]")
	})
}

func TestOnlyItsSenderReleasesABatch(t *testing.T) {
	for name, interrupt := range map[string]func(*fixture){
		"delivery timeout": func(*fixture) { time.Sleep(2 * time.Minute) },
		"abort":            func(f *fixture) { f.Abort() },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(c *Config) { c.Linger = 0 }, func(t *testing.T, f *fixture) {
				var call context.Context
				var sending Request
				letGo := make(chan struct{})
				f.answer = func(ctx context.Context, r Request) Reply {
					call, sending = ctx, r
					r.Body.Ref()
					<-letGo // As gRPC may, whatever ctx says.
					return Reply{Verdict: Retry, Err: ctx.Err()}
				}
				b := f.Begin(Wants{})
				precious := strings.Repeat("p", 8000)
				f.put(b, "", precious)
				synctest.Wait()
				held := f.used()

				interrupt(f)
				synctest.Wait()
				if call.Err() == nil {
					t.Error("the call was not cancelled")
				}
				if f.used() != held || b.Counts() != (Counts{}) {
					t.Errorf("released during the call: %d of %d bytes held, outcomes %+v", f.used(), held, b.Counts())
				}
				close(letGo)
				if b.Wait(t.Context()) == nil || b.Counts() != (Counts{Undelivered: 1}) {
					t.Errorf("outcomes %+v", b.Counts())
				}
				b.End()
				expectEmpty(t, f.Accumulator)

				// gRPC's writer can outlive a cancelled call, with a reference to the bytes.
				next := New(f.config)
				defer next.Abort()
				f.answer = func(context.Context, Request) Reply { return Reply{Verdict: Accepted} }
				b = next.Begin(Wants{})
				f.put(b, "", slices.Repeat([]string{strings.Repeat("i", 8000)}, 10)...)
				f.expectWait(b, nil)
				if got := payloads(sending); !slices.Equal(got, []string{precious}) {
					t.Errorf("the request became %.20q", got)
				}
			})
		})
	}
}

func TestAppendCopiesTheMessage(t *testing.T) {
	inFakeTime(t, nil, func(t *testing.T, f *fixture) {
		b := f.Begin(Wants{})
		m := connector.Message{Data: []byte("before")}
		if err := b.Append(t.Context(), &m, nil, nil); err != nil {
			t.Fatal(err)
		}
		copy(m.Data, "after!")
		f.expectWait(b, nil)
		f.expectCalls("[[before]]")
	})
}

func TestTheBudgetIsFirstComeFirstServed(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Budget, c.Linger = 400, 0 }, func(t *testing.T, f *fixture) {
		gate := f.hold()
		large := strings.Repeat("L", 200)
		for _, payload := range []string{"first", large, "small"} {
			go func() {
				if err := f.try(f.Begin(Wants{}), "", payload); err != nil {
					t.Error(err)
				}
			}()
			synctest.Wait()
		}
		f.expectCalls("[[first]]") // There is room for small, but large asked before it.
		close(gate)
		f.expectCalls(fmt.Sprintf("[[first] [%s] [small]]", large))
	})
}

func TestTheDeadlineCountsTheWaitForTheBudget(t *testing.T) {
	for name, roomAfter := range map[string]time.Duration{"room comes": 40 * time.Second, "room never comes": time.Hour} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(c *Config) { c.Budget = 1 }, func(t *testing.T, f *fixture) {
				f.answer = func(_ context.Context, r Request) Reply {
					if payloads(r)[0] == "hog" {
						time.Sleep(roomAfter)
						return Reply{Verdict: Accepted}
					}
					return Reply{Verdict: Retry, Err: errOutage}
				}
				began := time.Now()
				f.put(f.Begin(Wants{}), "", "hog")
				b := f.Begin(Wants{})
				_ = f.try(b, "", "blocked") // Wait repeats its error.
				f.expectWait(b, errExpired)
				if took := time.Since(began); took != time.Minute {
					t.Errorf("took %v", took)
				}
				time.Sleep(roomAfter)
			})
		})
	}
}

func TestAnExpiryIsTheBatchsEvenIfAnAppendWaitsBehindIt(t *testing.T) {
	for range 50 { // The two deadlines are equal, so either may be seen first.
		inFakeTime(t, func(c *Config) { c.Budget = 1 }, func(t *testing.T, f *fixture) {
			f.answer = func(context.Context, Request) Reply { return Reply{Verdict: Retry, Err: errOutage} }
			before := metrics.Value(f.metrics.ExpiredBatches)
			b := f.Begin(Wants{})
			f.put(b, "", "first")
			err := f.try(b, "", "blocked")
			if expired := metrics.Value(f.metrics.ExpiredBatches) - before; expired != 1 || !errors.Is(err, errOutage) {
				t.Errorf("%v batches were counted as expired, and the error is %q", expired, err)
			}
		})
	}
}

func TestAFailedLaneStaysFailedUntilItsBundleEnds(t *testing.T) {
	for name, first := range map[string]string{"refused": "bad", "invalid": ""} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, nil, func(t *testing.T, f *fixture) {
				failed, queued, late := f.Begin(Wants{}), f.Begin(Wants{}), f.Begin(Wants{})
				_ = f.try(failed, "k", first) // Wait repeats its error.
				_ = f.try(queued, "k", "queued")
				time.Sleep(time.Hour)
				for _, err := range []error{f.try(failed, "k", "own"), f.try(late, "k", "late"), failed.Wait(t.Context()), queued.Wait(t.Context())} {
					if !isPoison(err) {
						t.Errorf("got %v", err)
					}
				}
				other := f.Begin(Wants{})
				f.put(other, "other", "other key")
				f.expectWait(other, nil)

				for _, b := range []*Group{failed, queued, late} {
					b.End()
				}
				f.put(other, "k", "afterwards")
				f.expectWait(other, nil)
				if want := []string{"other key", "afterwards"}; !slices.Equal(f.accepted, want) {
					t.Errorf("published %q, want %q", f.accepted, want)
				}
			})
		})
	}
}

func TestCloseWakesBlockedAppendsAndWaitsForTheRest(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Budget = 1 }, func(t *testing.T, f *fixture) {
		gate := f.hold()
		b := f.Begin(Wants{})
		f.put(b, "", "in flight")
		blocked := make(chan error)
		go func() { blocked <- f.try(f.Begin(Wants{}), "", "blocked") }()
		synctest.Wait()

		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := f.Close(short); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Close returned %v with a call in flight", err)
		}
		for _, err := range []error{<-blocked, f.try(f.Begin(Wants{}), "", "late")} {
			if !errors.Is(err, ErrClosed) {
				t.Errorf("an append got %v", err)
			}
		}
		close(gate)
		if err := f.Close(t.Context()); err != nil {
			t.Error(err)
		}
		f.expectWait(b, nil)
	})
}

func TestCloseReturnsOnlyFailuresThatNoBundleReceived(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*fixture, *Group)
		want error
	}{
		"received":             {func(f *fixture, b *Group) { f.expectWait(b, errDenied); b.End() }, nil},
		"about to be":          {func(f *fixture, b *Group) { go f.expectWait(b, errDenied); synctest.Wait() }, nil},
		"ended before it":      {func(_ *fixture, b *Group) { b.End() }, errDenied},
		"ended after it":       {func(_ *fixture, b *Group) { time.Sleep(time.Minute); b.End() }, errDenied},
		"busy with other work": {func(*fixture, *Group) {}, errDenied},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, nil, func(t *testing.T, f *fixture) {
				f.answer = func(context.Context, Request) Reply {
					time.Sleep(time.Second)
					return Reply{Verdict: Fatal, Err: errDenied}
				}
				b := f.Begin(Wants{})
				f.put(b, "", "1")
				c.then(f, b)
				if err := f.Close(t.Context()); !errors.Is(err, c.want) {
					t.Errorf("Close returned %v, want %v", err, c.want)
				}
				if err := f.Close(t.Context()); err != nil {
					t.Errorf("a second Close returned %v", err)
				}
			})
		})
	}
}

func TestLanesAndTopicsAreForgotten(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.Budget = 20_000 }, func(t *testing.T, f *fixture) {
		f.answer = func(context.Context, Request) Reply { return Reply{Verdict: Accepted} }
		b := f.Begin(Wants{})
		for i := range 3000 {
			m := connector.Message{Data: []byte("x"), Topic: fmt.Sprint(testTopic, i), OrderingKey: fmt.Sprint(i)}
			if err := b.Append(t.Context(), &m, nil, nil); err != nil {
				t.Fatal(err)
			}
		}
		f.expectWait(b, nil)
		synctest.Wait()
		if len(f.lanes) > 0 || len(f.topics) > 0 || len(b.validTopics) > 1024 || f.linger != nil {
			t.Errorf("%d lanes, %d topics, %d names and the timer %v are left", len(f.lanes), len(f.topics), len(b.validTopics), f.linger)
		}
	})
}

func TestBothHalvesGoOfABatchThatGrewAfterItWasReady(t *testing.T) {
	inFakeTime(t, nil, func(t *testing.T, f *fixture) {
		gate := f.hold()
		b := f.Begin(Wants{Failures: true})
		defer b.End()
		for _, payload := range []string{"first", "bad", "late"} {
			f.put(b, "key", payload)
			time.Sleep(time.Second)
		}
		close(gate)
		f.expectWait(b, nil)
		f.expectCalls("[[first] [bad late] [bad] [late]]")
	})
}
