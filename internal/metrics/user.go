package metrics

import (
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// MaxUserMetrics is how many of the users' Beam metrics are kept. One name in two steps counts twice.
	MaxUserMetrics   = 1000
	maxUserNameRunes = 200
)

// UserKind is one of Beam's kinds of metric.
type UserKind int

// The kinds of [UserMetric].
const (
	UserCounter UserKind = iota
	UserGauge
	UserDistribution
)

// UserMetric names a Beam metric of a user's. The names become label values, and never
// a part of a metric's own name, so no text can break a scrape or clash with another metric.
type UserMetric struct {
	Kind                  UserKind
	Step, Namespace, Name string
}

// UserValue has a counter or a gauge in Sum, and a distribution in all its fields.
type UserValue struct{ Sum, Count, Min, Max int64 }

type userMetrics struct {
	mu      sync.Mutex
	values  map[UserMetric]UserValue
	dropped int
}

var users = &userMetrics{values: map[UserMetric]UserValue{}}

// Record takes in a bundle's value of m. before is what the same bundle gave at its
// last Record.
func (m UserMetric) Record(before, now UserValue) {
	m.Step, m.Namespace, m.Name = SafeLabel(m.Step), SafeLabel(m.Namespace), SafeLabel(m.Name)
	users.mu.Lock()
	defer users.mu.Unlock()
	total, known := users.values[m]
	switch {
	case !known && len(users.values) >= MaxUserMetrics:
		users.dropped++
		return
	case m.Kind == UserGauge || !known:
		total = now
	default:
		total = UserValue{total.Sum + now.Sum - before.Sum, total.Count + now.Count - before.Count, min(total.Min, now.Min), max(total.Max, now.Max)}
	}
	users.values[m] = total
}

// SafeLabel makes a label value of a user's name: valid UTF-8, and short.
func SafeLabel(name string) string {
	return strings.ToValidUTF8(fmt.Sprintf("%.*s", maxUserNameRunes, name), "\uFFFD")
}

func userDesc(name, help string) *prometheus.Desc {
	// Kubernetes' discovery gives each target a label "namespace" of its own.
	return prometheus.NewDesc(Namespace+"_user_"+name, help, []string{"step", "beam_namespace", "name"}, nil)
}

var (
	userCounter      = userDesc("total", "A Beam counter of the pipeline's own.")
	userGauge        = userDesc("value", "A Beam gauge of the pipeline's own.")
	userDistribution = userDesc("distribution", "A Beam distribution of the pipeline's own.")
	userMin          = userDesc("distribution_min", "The least value of a Beam distribution.")
	userMax          = userDesc("distribution_max", "The greatest value of a Beam distribution.")
	userDropped      = prometheus.NewDesc(Namespace+"_user_updates_dropped_total", "Updates of Beam metrics that were left out, because there are too many names.", nil, nil)
)

func (*userMetrics) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{userCounter, userGauge, userDistribution, userMin, userMax, userDropped} {
		ch <- desc
	}
}

func (u *userMetrics) Collect(ch chan<- prometheus.Metric) {
	u.mu.Lock()
	values, dropped := maps.Clone(u.values), u.dropped
	u.mu.Unlock()
	ch <- prometheus.MustNewConstMetric(userDropped, prometheus.CounterValue, float64(dropped))
	for m, v := range values {
		labels := []string{m.Step, m.Namespace, m.Name}
		switch m.Kind {
		case UserCounter:
			ch <- prometheus.MustNewConstMetric(userCounter, prometheus.CounterValue, float64(v.Sum), labels...)
		case UserGauge:
			ch <- prometheus.MustNewConstMetric(userGauge, prometheus.GaugeValue, float64(v.Sum), labels...)
		case UserDistribution:
			ch <- prometheus.MustNewConstSummary(userDistribution, uint64(v.Count), float64(v.Sum), nil, labels...)
			ch <- prometheus.MustNewConstMetric(userMin, prometheus.GaugeValue, float64(v.Min), labels...)
			ch <- prometheus.MustNewConstMetric(userMax, prometheus.GaugeValue, float64(v.Max), labels...)
		}
	}
}
