package publisher

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/accumulator"
	"github.com/beampubsub/beampubsub/internal/client/health"
)

func TestTheRateIsKeptAndUsesUpNoTimeout(t *testing.T) {
	for rate, count := range map[float64]int{0.01: 4, 50: 500, 5000: 20_000} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			f.config.Rate, f.config.DeliveryTimeout = rate, time.Second
			began := time.Now()
			if err := publish(t.Context(), f.open(), slices.Repeat([][]byte{[]byte("a")}, count)...); err != nil {
				t.Fatal(err)
			}
			if took, want := time.Since(began).Seconds(), float64(count-1)/rate; took < want-0.011 || took > want+0.011 {
				t.Errorf("%d messages at %v a second took %v s", count, rate, took)
			}
			if published := f.TopicStats(topic).Published; published != count || len(health.Outages()) > 0 {
				t.Errorf("%d were published, with the outages %v", published, health.Outages())
			}
		})
	}
}

func TestAStopDoesNotWaitForTheRate(t *testing.T) {
	for name, want := range map[string]error{"stop": nil, "cancel": context.Canceled, "release": accumulator.ErrClosed} {
		inFakeTime(t, func(t *testing.T, f *fixture) {
			f.config.Rate = 0.001
			p, stopping := f.open(), make(chan struct{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			time.AfterFunc(time.Second, map[string]func(){"stop": func() { close(stopping) }, "cancel": cancel, "release": p.Release}[name])
			b, m, began := p.Begin(accumulator.Wants{Stopping: stopping}), &connector.Message{Data: []byte("a")}, time.Now()
			defer b.End()
			err := errors.Join(b.Append(ctx, m, nil, nil), b.Append(ctx, m, nil, nil))
			if took := time.Since(began); !errors.Is(err, want) || took != time.Second {
				t.Errorf("%s: got %v after %v", name, err, took)
			}
			if want == nil && (b.Append(ctx, m, nil, nil) != nil || time.Since(began) < 2000*time.Second) {
				t.Errorf("the stop lifted the limit: a third message went after %v", time.Since(began))
			}
		})
	}
}
