package integration

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// lane is one direction of a proxy. Its brakes slow each connection by itself.
//
// Toxiproxy has such faults too, but it panics if they change while a connection closes.
type lane struct {
	mu     sync.Mutex
	brakes []*brake
}

// brake says how many of the waiting bytes may pass, and after what pause.
type brake func(waiting int) (pass int, pause time.Duration)

// latency holds back whatever has arrived, for a time between least and most.
func latency(least, most time.Duration) brake {
	return func(waiting int) (int, time.Duration) { return waiting, least + rand.N(most-least) }
}

// bandwidth passes at most a tenth of a second's worth at a time.
func bandwidth(kilobytesPerSecond int) brake {
	return func(waiting int) (int, time.Duration) {
		pass := min(waiting, 100*kilobytesPerSecond)
		return pass, time.Duration(pass) * time.Millisecond / time.Duration(kilobytesPerSecond)
	}
}

// slivers cuts frames at odd places.
func slivers(waiting int) (int, time.Duration) {
	return min(waiting, 50+rand.N(300)), 2 * time.Millisecond
}

func (l *lane) slow(b brake) (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.brakes = append(l.brakes, &b)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.brakes = slices.DeleteFunc(l.brakes, func(other *brake) bool { return other == &b })
	}
}

func (l *lane) write(to io.Writer, data []byte) error {
	for len(data) > 0 {
		pass, pause := l.next(len(data))
		time.Sleep(pause) //nolint:forbidigo // This is what makes the link slow.
		if _, err := to.Write(data[:pass]); err != nil {
			return err
		}
		data = data[pass:]
	}
	return nil
}

// next obeys the strictest of the brakes.
func (l *lane) next(waiting int) (pass int, pause time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	pass = waiting
	for _, b := range l.brakes {
		pass, _ = (*b)(pass)
	}
	for _, b := range l.brakes {
		_, asked := (*b)(pass)
		pause = max(pause, asked)
	}
	return pass, pause
}

// A brake that did nothing would let every test of a slow link pass.
func TestBrakesSlowALaneUntilReleased(t *testing.T) {
	const ms = time.Millisecond
	data := make([]byte, 60_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, c := range map[string]struct {
		brakes      []brake
		least, most time.Duration
	}{
		"latency":        {[]brake{latency(50*ms, 250*ms)}, 50 * ms, 250 * ms},
		"bandwidth":      {[]brake{bandwidth(20)}, 3000 * ms, 3000 * ms},
		"slivers":        {[]brake{slivers}, 340 * ms, 2400 * ms},
		"two bandwidths": {[]brake{bandwidth(500), bandwidth(20)}, 3000 * ms, 3000 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var l lane
				send := func() time.Duration {
					var got bytes.Buffer
					began := time.Now()
					if err := l.write(&got, data); err != nil || !bytes.Equal(got.Bytes(), data) {
						t.Fatalf("%d bytes arrived, and not those sent: %v", got.Len(), err)
					}
					return time.Since(began)
				}
				var releases []func()
				for _, b := range c.brakes {
					releases = append(releases, l.slow(b))
				}
				if took := send(); took < c.least || took > c.most {
					t.Errorf("took %v, want %v to %v", took, c.least, c.most)
				}
				for _, release := range releases {
					release()
				}
				if took := send(); took != 0 {
					t.Errorf("took %v after the release", took)
				}
			})
		})
	}
}
