// Package eventtime gives received messages their event time.
package eventtime

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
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
	// Attribute holds the event time. If it is empty, the publish time is used.
	Attribute string
	// Strict makes an unusable attribute an error, not a fall back to publish time.
	Strict bool

	loggedFallback, loggedAssumption bool
}

// Stamp sets m.EventTime. Only a strict Stamper returns an error.
func (s *Stamper) Stamp(m *connector.Message) error {
	m.EventTime = m.PublishTime
	if s.Attribute == "" {
		return nil
	}
	text, ok := m.Attributes[s.Attribute]
	t, assumed, err := Parse(text)
	switch {
	case !ok:
		err = errMissing
	case err == nil && t.Sub(m.PublishTime) > maxAhead:
		err = errFuture
	}
	if err != nil {
		return s.fallBack(m, text, err)
	}
	if assumed != "" && !s.loggedAssumption {
		s.loggedAssumption = true
		slog.Warn("a timestamp attribute is open to doubt: "+assumed+"; write RFC 3339 or epoch milliseconds to be sure",
			"subscription", s.Subscription, "attribute", s.Attribute, "value", text, "readAs", t)
	}
	m.EventTime = t
	return nil
}

func (s *Stamper) fallBack(m *connector.Message, text string, cause error) error {
	if s.Strict {
		return errs.Permanent(fmt.Errorf("message %q of %s has %.100q for timestamp attribute %q: %w; mend the producer, or leave out source.StrictTimestamps to use the publish time",
			m.ID, s.Subscription, text, s.Attribute, cause))
	}
	metrics.ForSource(s.Subscription).TimestampFallbacks.Inc()
	if !s.loggedFallback {
		s.loggedFallback = true
		slog.Warn("a timestamp attribute is unusable, so the publish time stands in; further ones are only counted",
			"subscription", s.Subscription, "attribute", s.Attribute, "value", fmt.Sprintf("%.100s", text), "message", m.ID, "why", cause.Error())
	}
	return nil
}
