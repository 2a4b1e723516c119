// Package eventtime gives received messages their event time.
package eventtime

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// maxAhead allows for a producer's clock being wrong. A time further ahead of
// the publish time would hold its window, and its ack, open for as long.
const maxAhead = 10 * time.Minute

var (
	errMissing = errors.New("the message has no such attribute")
	errFuture  = fmt.Errorf("it is more than %v after the publish time", maxAhead)
)

// Stamper sets the event time of one subscription's messages. It is not safe
// for concurrent use.
type Stamper struct {
	Subscription string
	// Func gives the event time, or else Attribute holds it. With neither, the publish time is used.
	Func      func(connector.Message) (time.Time, error)
	Attribute string
	// Strict makes an unusable time an error, not a fall back to publish time.
	Strict bool
	// Grouped says that windows follow, so the publish time as a stand-in could
	// put a message in the wrong one. SetsAside says that the caller has a
	// dead-letter topic for such a message.
	Grouped, SetsAside bool

	warned           time.Time
	loggedAssumption bool
}

// warnEvery is the least time between two warnings of unusable timestamps.
const warnEvery = time.Minute

// Stamp sets m.EventTime. It returns unusable for a message that the caller must
// set aside. Only a strict Stamper returns an error.
func (s *Stamper) Stamp(m *connector.Message) (unusable, err error) {
	m.EventTime = m.PublishTime
	var t time.Time
	switch {
	case s.Func != nil:
		t, err = s.call(m)
	case s.Attribute != "":
		t, err = s.parse(m)
	default:
		return nil, nil
	}
	if err == nil && t.Sub(m.PublishTime) > maxAhead {
		err = errFuture
	}
	if err != nil {
		return s.fallBack(m, err)
	}
	m.EventTime = t
	return nil, nil
}

func (s *Stamper) call(m *connector.Message) (t time.Time, err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the function panicked: %v", r)
		}
	}()
	if t, err = s.Func(*m); err == nil && t.Unix() < 0 {
		err = fmt.Errorf("%v is before 1970, as a time that was never set is", t)
	}
	return t, err
}

func (s *Stamper) parse(m *connector.Message) (time.Time, error) {
	text, ok := m.Attributes[s.Attribute]
	if !ok {
		return time.Time{}, errMissing
	}
	t, assumed, err := Parse(text)
	if err == nil && assumed != "" && !s.loggedAssumption {
		s.loggedAssumption = true
		logs.Warn("a timestamp attribute is open to doubt: "+assumed+"; write RFC 3339 or epoch milliseconds to be sure",
			"subscription", s.Subscription, "attribute", s.Attribute, "value", text, "readAs", t)
	}
	return t, err
}

func (s *Stamper) fallBack(m *connector.Message, cause error) (unusable, err error) {
	has := func() string {
		if s.Func != nil {
			return "no usable time from source.TimestampFunc"
		}
		return fmt.Sprintf("%.100q for timestamp attribute %q", m.Attributes[s.Attribute], s.Attribute)
	}
	warning, misplaced := "a timestamp is unusable, so the publish time stands in", s.Grouped && !errors.Is(cause, errMissing)
	switch {
	case s.Strict:
		return nil, errs.Permanent(fmt.Errorf("message %q of %s has %s: %w; mend the producer, or leave out source.StrictTimestamps to use the publish time", m.ID, s.Subscription, has(), cause))
	case misplaced && s.SetsAside:
		warning, unusable = "a timestamp is unusable, so the message goes to the dead-letter topic", fmt.Errorf("the message has %s: %.500w", has(), cause)
	case misplaced:
		warning += ", and the message may count in a wrong window; to set such messages aside, name a topic with source.DeadLetterTopic"
	}
	if unusable == nil {
		metrics.ForSource(s.Subscription).TimestampFallbacks.Inc()
	}
	if s.warned.IsZero() || misplaced && time.Since(s.warned) >= warnEvery {
		s.warned = time.Now()
		logs.Warn(warning, "subscription", s.Subscription, "message", m.ID, "has", has(), "why", fmt.Sprintf("%.500v", cause))
	}
	return unusable, nil
}
