package shapes

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// tick is the time between two pairs of events.
const tick = 200 * time.Millisecond

// An age says how long ago an event happened, as it is published.
type age func(*rand.Rand) time.Duration

func between(least, most time.Duration) age {
	return func(r *rand.Rand) time.Duration { return least + time.Duration(r.Int64N(int64(most-least))) }
}

var onTime = between(0, 300*time.Millisecond)

// withStragglers makes one in ten late: by seconds, or by minutes.
func withStragglers(r *rand.Rand) time.Duration {
	switch r.IntN(20) {
	case 0:
		return between(4*time.Second, 12*time.Second)(r)
	case 1:
		return between(5*time.Minute, 5*time.Minute+10*time.Second)(r)
	}
	return onTime(r)
}

// input is all that a trial has published. Any goroutine may use it.
type input struct {
	mu     sync.Mutex
	random *rand.Rand
	events []event
	// ticks is the trial's clock, which runs while there is traffic.
	ticks int
}

func (in *input) snapshot() (events []event, ticks int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clip(in.events), in.ticks
}

// publish sends pairs of events that share a time and a key. With two sources, each gets one of a pair.
func (tr *trial) publish(pairs int, a age) { tr.publishAs(pairs, a, false) }

// publishAs can backdate the publish times to those of the events, as in a backlog.
func (tr *trial) publishAs(pairs int, a age, backdated bool) {
	in := &tr.input
	in.mu.Lock()
	defer in.mu.Unlock()
	for range pairs {
		published := time.Now()
		at := published.Add(-a(in.random))
		if backdated {
			published = at
		}
		for range 2 {
			in.events = append(in.events, event{at: at.UnixMilli()})
			tr.send(len(in.events)-1, at.UnixMilli(), published)
		}
	}
}

func (tr *trial) send(id int, at int64, published time.Time) {
	name := strconv.Itoa(id)
	m := connector.Message{Data: []byte(name), Attributes: map[string]string{"id": name, "at": strconv.FormatInt(at, 10), "key": keyOf(id)}}
	if err := tr.SendAt(inputOf(id%tr.sources), published, m); err != nil {
		tr.t.Error(err)
	}
}

// publishAgain sends every event so far once more, as a producer does that has lost its place.
func (tr *trial) publishAgain() {
	events, _ := tr.input.snapshot()
	for id, e := range events {
		tr.send(id, e.at, time.Now())
	}
}

// startTraffic publishes a pair of each age at every tick, until endTraffic.
func (tr *trial) startTraffic(ages ...age) {
	ctx, cancel := context.WithCancel(tr.t.Context())
	var running sync.WaitGroup
	tr.endTraffic = func() { cancel(); running.Wait() }
	tr.t.Cleanup(tr.endTraffic)
	running.Go(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for ; ctx.Err() == nil; <-ticker.C {
			for _, a := range ages {
				tr.publish(1, a)
			}
			tr.input.mu.Lock()
			tr.input.ticks++
			tr.input.mu.Unlock()
		}
	})
}

// flow waits until the traffic has published d's worth of events.
func (tr *trial) flow(d time.Duration) {
	_, from := tr.input.snapshot()
	tr.await("more events are published", func() bool {
		_, now := tr.input.snapshot()
		return now-from > int(d/tick)
	})
}
