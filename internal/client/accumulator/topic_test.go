package accumulator

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

func TestOnlyAnUnbrokenRunOfRefusalsBlamesTheTopic(t *testing.T) {
	for name, c := range map[string]struct {
		pattern string // x is refused, and . is accepted.
		blamed  bool
	}{
		"at the limit":   {".xxxx.", false},
		"past the limit": {".xxxxx.", true},
		"scattered":      {"xxxx.xxxx.xxxx.x.x.x", false},
	} {
		for _, spread := range []string{"one batch", "a key each", "a bundle each"} {
			t.Run(name+", "+spread, func(t *testing.T) {
				inFakeTime(t, func(c *Config) { c.MaxRefusals = 4 }, func(t *testing.T, f *fixture) {
					f.answer = func(_ context.Context, r Request) Reply {
						reply := verdictOn(payloads(r))
						if reply.Verdict == Accepted {
							time.Sleep(time.Second) // Every refusal comes back first.
						}
						return reply
					}
					var err error
					b := f.Begin(Wants{Failures: true})
					for i := 0; i < len(c.pattern) && err == nil; i++ {
						key, payload := "", map[byte]string{'x': "bad", '.': "good"}[c.pattern[i]]
						if spread == "a key each" {
							key = fmt.Sprint(i)
						}
						f.put(b, key, payload)
						if spread == "a bundle each" || i == len(c.pattern)-1 {
							err = b.Wait(t.Context())
							b.Take()
							b.End()
							b = f.Begin(Wants{Failures: true})
						}
					}
					if errs.IsPermanent(err) != c.blamed || !c.blamed && err != nil {
						t.Errorf("got %v", err)
					}
				})
			})
		}
	}
}

func TestAHealthyTopicDoesNotHideABrokenOne(t *testing.T) {
	inFakeTime(t, func(c *Config) { c.MaxRefusals = 4 }, func(t *testing.T, f *fixture) {
		b := f.Begin(Wants{Failures: true})
		for range 5 {
			f.put(b, "", "bad")
			if err := b.Append(t.Context(), &connector.Message{Data: []byte("good"), Topic: testTopic + "-healthy"}, nil, nil); err != nil {
				t.Fatal(err)
			}
		}
		if err := b.Wait(t.Context()); !errs.IsPermanent(err) {
			t.Errorf("got %v", err)
		}
	})
}
