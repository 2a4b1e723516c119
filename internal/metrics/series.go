package metrics

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// A family is one metric under all of its label values.
type family interface {
	prometheus.Collector
	Reset()
}

// families are the metrics of one table. byName does not change once newTable
// has returned.
type families struct {
	*prometheus.Registry
	subsystem, labelName string
	byName               map[string]family
}

// series makes the metrics of one label value.
type series struct {
	*families
	label string
}

// declare returns the family of that name, which it creates on first use.
func declare[F family](s series, name string, create func(fullName string) F) F {
	if s.byName[name] == nil {
		s.byName[name] = create(prometheus.BuildFQName(Namespace, s.subsystem, name))
		s.MustRegister(s.byName[name])
	}
	return s.byName[name].(F)
}

func (s series) counters(name, help string, moreLabels ...string) *prometheus.CounterVec {
	return declare(s, name, func(name string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{s.labelName}, moreLabels...))
	})
}

func (s series) counter(name, help string) prometheus.Counter {
	return s.counters(name, help).WithLabelValues(s.label)
}

func (s series) gauge(name, help string) prometheus.Gauge {
	return declare(s, name, func(name string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{s.labelName})
	}).WithLabelValues(s.label)
}

func (s series) histogram(name, help string, buckets ...float64) prometheus.Histogram {
	return declare(s, name, func(name string) *prometheus.HistogramVec {
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{s.labelName})
	}).WithLabelValues(s.label).(prometheus.Histogram)
}

func (s series) age(name, help string) *Age {
	f := declare(s, name, func(name string) *ageFamily {
		return &ageFamily{desc: prometheus.NewDesc(name, help, []string{s.labelName}, nil)}
	})
	age := new(Age)
	f.ages.Store(s.label, age)
	return age
}

// Age is a gauge of the time since the oldest of several instants. It is worked
// out at each scrape, so it goes on rising while its owners are stuck.
type Age struct {
	tracked sync.Map // Each key is a *func() time.Time.
}

// Track adds an instant until remove is called. The zero time stands for none.
// The function is called from scrapes, with no lock of this package held.
func (a *Age) Track(instant func() time.Time) (remove func()) {
	a.tracked.Store(&instant, nil)
	return func() { a.tracked.Delete(&instant) }
}

// Value returns the age of the oldest instant, or zero if none is in the past.
func (a *Age) Value() time.Duration {
	var oldest time.Duration
	for instant := range a.tracked.Range {
		if t := (*instant.(*func() time.Time))(); !t.IsZero() {
			oldest = max(oldest, time.Since(t))
		}
	}
	return oldest
}

type ageFamily struct {
	desc *prometheus.Desc
	ages sync.Map // An *Age for each label.
}

func (f *ageFamily) Reset() { f.ages.Clear() }

func (f *ageFamily) Describe(ch chan<- *prometheus.Desc) { ch <- f.desc }

func (f *ageFamily) Collect(ch chan<- prometheus.Metric) {
	for label, age := range f.ages.Range {
		ch <- prometheus.MustNewConstMetric(f.desc, prometheus.GaugeValue, age.(*Age).Value().Seconds(), label.(string))
	}
}
