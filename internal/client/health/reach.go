package health

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/metrics"
)

// markLifetime is how long a resource stays unreachable after its last link
// closed while down. A worker cannot tell a job that has ended from one that its
// runner is about to restart, so the mark outlasts any usual pause between
// attempts, and then lapses.
const markLifetime = 2 * time.Minute

var errNoAnswerYet = errors.New("no answer yet")

type routeKey struct {
	kind     Kind
	resource string
	endpoint connector.Connection
}

// A route is the state that all links to one resource share.
type route struct {
	routeKey
	label string

	open      map[*Link]struct{}
	opened    time.Time // When it got its latest link.
	downSince time.Time // Zero unless an outage was logged and its end was not.
	left      error     // Why a link, since closed, was down.
	leftAt    time.Time
}

// failure returns why the resource is known to be unreachable, or nil.
func (r *route) failure() error {
	for l := range r.open {
		if l.err != nil {
			return l.err
		}
	}
	if r.left != nil && time.Since(r.leftAt) < markLifetime {
		return r.left
	}
	return nil
}

// unready is like failure, but a source is also unready until its first answer.
func (r *route) unready() error {
	if err := r.failure(); err != nil || r.kind == SinkLink {
		return err
	}
	for l := range r.open {
		if !l.answered {
			return errNoAnswerYet
		}
	}
	return nil
}

type linkSet struct {
	mu       sync.Mutex
	routes   map[routeKey]*route
	answered map[connector.Connection]bool
	runs     int
	// stuck is the failure of a job that restarts past its limit, until it has recovered.
	stuck     error
	recovered func() bool
}

var links = linkSet{routes: map[routeKey]*route{}, answered: map[connector.Connection]bool{}}

// prune forgets the routes that have nothing left to report.
func (s *linkSet) prune() {
	for key, r := range s.routes {
		if len(r.open) == 0 && r.failure() == nil {
			delete(s.routes, key)
		}
	}
}

// BeginRun marks the start of a job and all of its restarts. When the last such
// run has ended no attempt can follow, so the marks of closed links are cleared.
func BeginRun() (end func()) {
	links.mu.Lock()
	defer links.mu.Unlock()
	links.runs++
	return sync.OnceFunc(func() {
		links.mu.Lock()
		defer links.mu.Unlock()
		if links.runs--; links.runs > 0 {
			return
		}
		for _, r := range links.routes {
			r.left = nil
		}
		links.stuck, links.recovered = nil, nil
		links.prune()
	})
}

// NoteStuck makes the process unready until recovered reports that the failing job
// runs again. recovered must not block.
func NoteStuck(failure error, recovered func() bool) {
	links.mu.Lock()
	defer links.mu.Unlock()
	links.stuck, links.recovered = failure, recovered
}

// Stuck returns the failure of [NoteStuck], or nil.
func Stuck() error {
	links.mu.Lock()
	defer links.mu.Unlock()
	if links.stuck == nil || links.recovered() {
		return nil
	}
	return links.stuck
}

// An Outage is a resource that cannot be reached.
type Outage struct {
	Kind     Kind
	Resource string
	Err      error
	Since    time.Time
}

// Outages returns the resources that cannot be reached now, in order of name.
func Outages() []Outage {
	links.mu.Lock()
	defer links.mu.Unlock()
	var outages []Outage
	for _, r := range links.routes {
		if err := r.unready(); err != nil {
			outages = append(outages, Outage{r.kind, r.resource, err, cmp.Or(r.downSince, r.opened)})
		}
	}
	slices.SortFunc(outages, func(a, b Outage) int { return cmp.Compare(a.Resource, b.Resource) })
	return outages
}

var connectedDescs = map[Kind]*prometheus.Desc{
	SourceLink: prometheus.NewDesc(metrics.Namespace+"_source_connected",
		"1 while the source reaches the service, 0 while it cannot.", []string{string(SourceLink)}, nil),
	SinkLink: prometheus.NewDesc(metrics.Namespace+"_sink_connected",
		"0 while the sink's publishes do not reach the service, otherwise 1.", []string{string(SinkLink)}, nil),
}

// Collector collects the gauges that say which resources can be reached.
func Collector() prometheus.Collector { return &links }

func (s *linkSet) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range connectedDescs {
		ch <- desc
	}
}

func (s *linkSet) Collect(ch chan<- prometheus.Metric) {
	for key, value := range s.connected() {
		ch <- prometheus.MustNewConstMetric(connectedDescs[key.kind], prometheus.GaugeValue, value, key.label)
	}
}

type gaugeKey struct {
	kind  Kind
	label string
}

// connected gives each label the worst state of the routes that share it.
func (s *linkSet) connected() map[gaugeKey]float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prune()
	values := map[gaugeKey]float64{}
	for _, r := range s.routes {
		key := gaugeKey{r.kind, r.label}
		if r.unready() != nil {
			values[key] = 0
		} else if _, seen := values[key]; !seen {
			values[key] = 1
		}
	}
	return values
}
