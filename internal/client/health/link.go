// Package health records whether each subscriber and publisher can reach the
// service. The record belongs to the process, so it outlives every restart.
package health

import (
	"errors"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/logs"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// Kind says which end of a pipeline a Link serves.
type Kind string

// The kinds of Link.
const (
	SourceLink Kind = "subscription"
	SinkLink   Kind = "topic"
)

// A Link records whether one subscriber or publisher can reach the service. It
// feeds the connected gauges and the readiness check, and logs each change of
// state once for its resource, however many links and restarts see it.
//
// A source is not ready until its first Up. A sink is ready until its first Down,
// since a sink with nothing to publish makes no call.
type Link struct {
	route *route

	// Guarded by links.mu.
	answered bool
	err      error
	closed   bool
	inRun    bool // It was opened while a Run was under way.
}

// NewLink opens a link to a resource, given its full name.
func NewLink(kind Kind, resource string, conn connector.Connection) *Link {
	var label string
	if kind == SourceLink {
		label = metrics.SourceLabel(resource)
	} else {
		label = metrics.SinkLabel(resource)
	}
	key := routeKey{kind, resource, endpointOf(conn)}

	links.mu.Lock()
	defer links.mu.Unlock()
	links.prune()
	r := links.routes[key]
	if r == nil {
		r = &route{routeKey: key, label: label, open: map[*Link]struct{}{}}
		links.routes[key] = r
	}
	l := &Link{route: r, inRun: links.runs > 0}
	r.open[l], r.opened = struct{}{}, time.Now()
	return l
}

// Awaited makes the link unready until its first Up, even a sink's, and logs nothing.
func (l *Link) Awaited() {
	links.mu.Lock()
	defer links.mu.Unlock()
	l.err = errAwaited
}

var errAwaited = errors.New("the start is waiting for it")

// Up records that the service answered. It is cheap enough to call for each batch.
func (l *Link) Up() {
	if outage, ended := l.up(); ended {
		logs.Info("the service answers again", string(l.route.kind), l.route.resource, "outage", outage.Round(time.Millisecond))
	}
}

func (l *Link) up() (outage time.Duration, ended bool) {
	links.mu.Lock()
	defer links.mu.Unlock()
	if l.closed {
		return 0, false
	}
	if !l.answered {
		l.answered, links.answered[l.route.endpoint] = true, true
	}
	r := l.route
	l.err, r.left = nil, nil
	if r.downSince.IsZero() || r.failure() != nil {
		return 0, false
	}
	outage, r.downSince = time.Since(r.downSince), time.Time{}
	return outage, true
}

// Down records that the service cannot be reached. err says why, and must not be nil.
func (l *Link) Down(err error) {
	if l.down(err) {
		logs.Warn("cannot reach the service", string(l.route.kind), l.route.resource, "error", err)
	}
}

func (l *Link) down(err error) (began bool) {
	links.mu.Lock()
	defer links.mu.Unlock()
	if l.closed {
		return false
	}
	began = l.route.failure() == nil
	if began {
		l.route.downSince = time.Now()
	}
	l.err = err
	return began
}

// Close ends the link; later calls on it do nothing. A link that was down leaves
// its resource marked unreachable for the job's next attempt to clear.
func (l *Link) Close() {
	links.mu.Lock()
	defer links.mu.Unlock()
	if l.closed {
		return
	}
	l.closed = true
	delete(l.route.open, l)
	if runEnded := l.inRun && links.runs == 0; l.err != nil && !runEnded {
		l.route.left, l.route.leftAt = l.err, time.Now()
	}
	links.prune()
}

// EverAnswered reports whether the link's endpoint has answered any link of this
// process. If not, its address is more likely wrong than down, and a restart
// cannot help.
func (l *Link) EverAnswered() bool {
	links.mu.Lock()
	defer links.mu.Unlock()
	return links.answered[l.route.endpoint]
}

// endpointOf leaves out what does not change where a connection leads.
func endpointOf(conn connector.Connection) connector.Connection {
	return connector.Connection{Emulator: conn.Emulator, Endpoint: conn.Endpoint}
}
