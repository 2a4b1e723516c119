package calls

import "time"

const (
	// A sample lasts at least shortestSample, and as long as sampleCalls calls in a row
	// take. It needs sampleCalls successes, and leastCalls calls if any has failed. A
	// sample that is not full by longestSample is dropped.
	shortestSample, longestSample, sampleCalls, leastCalls = 500 * time.Millisecond, 10 * time.Second, 4, 20
	// Calls are slowed once more than one fails for every three that succeed. The new
	// rate is headroom times the rate of successes.
	worstOdds, headroom = 1.0 / 3, 1.15
	// After a slowing that did not help, the throttle rests for a sample before it tries
	// again. Each further such slowing doubles the rest, up to longestRest samples.
	longestRest = 20
)

// A throttle slows calls down when they are refused. An error does not say that it is a
// refusal, so the throttle tries: it keeps a lower rate only if fewer of the calls then fail, and
// the successes do not collapse. Bad messages and random faults so cost the others little.
type throttle struct {
	// spacing is the least time between starts, or zero.
	spacing time.Duration
	sample
	// before is the sample that led to a slowing which has yet to be judged.
	before *sample
	// rest counts down the samples until the throttle may slow calls again. lastRest is
	// what it started from.
	rest, lastRest int
}

type sample struct {
	began, ended            time.Time
	calls, failed, elements int
	took                    time.Duration
}

func (s *sample) odds() float64           { return float64(s.failed) / float64(s.calls-s.failed) }
func (s *sample) perSecond(n int) float64 { return float64(n) / s.ended.Sub(s.began).Seconds() }

func (s *sample) callTime() time.Duration { return s.took / time.Duration(max(s.calls-s.failed, 1)) }

// observe records a call in which so many elements succeeded, which is none if it failed.
func (t *throttle) observe(elements int, began, now time.Time) {
	if now.Before(t.began) {
		return
	}
	if t.calls > 0 && began.Sub(t.began) > longestSample+sampleCalls*t.callTime() {
		t.sample = sample{}
	}
	if t.calls == 0 && began.After(t.began) {
		t.began = began
	}
	if t.calls, t.elements, t.ended = t.calls+1, t.elements+elements, now; elements == 0 {
		t.failed++
	} else {
		t.took += now.Sub(began)
	}
	enough := t.calls-t.failed >= sampleCalls && (t.failed == 0 || t.calls >= leastCalls)
	if callTime := t.callTime(); enough && now.Sub(t.began) >= max(shortestSample, sampleCalls*callTime) {
		if t.adjust(t.sample); t.before != nil {
			now = now.Add(callTime) // Calls that end until then were made at the old rate.
		}
		t.sample = sample{began: now}
	}
}

func (t *throttle) adjust(s sample) {
	before := t.before
	t.before, t.rest = nil, t.rest-1
	switch {
	case before != nil && (s.odds() > before.odds()*2/3 || s.perSecond(s.elements) < before.perSecond(before.elements)/2):
		t.lastRest = min(2*t.lastRest+1, longestRest)
		t.spacing, t.rest = 0, t.lastRest
	case s.odds() > worstOdds && s.failed >= leastCalls && t.rest <= 0:
		// The spacing is capped, so that a sample still fills in a few seconds.
		t.before, t.spacing = &s, min(time.Duration(float64(time.Second)/headroom/s.perSecond(s.calls-s.failed)), 5*time.Second/leastCalls)
	case s.perSecond(s.calls)*t.spacing.Seconds() < 0.5: // The calls are far from using the rate.
		t.spacing = 0
	case s.odds() < worstOdds/10:
		t.spacing /= 2
	case before != nil || s.odds() > worstOdds:
		t.lastRest = 0
	default:
		t.spacing = t.spacing * 19 / 20
	}
}
