package metrics

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// MaxLabels is how many subscriptions, and how many topics, get a label of
	// their own.
	MaxLabels = 100
	// Overflow labels all the rest. No full resource name can equal it.
	Overflow = "other"
	// TemporaryPrefix begins the ID of a subscription that the source creates
	// for one job. The ID's random part follows its last hyphen, and is left out
	// of the label so that each run does not start new series.
	TemporaryPrefix = "beampubsub-tmp-"

	maxLabelBytes = 512 // Longer than any name that the service accepts.
)

// labelOf returns the label value that stands for a resource.
func labelOf(resource string) string {
	if strings.Contains(resource, "/subscriptions/"+TemporaryPrefix) {
		resource = resource[:strings.LastIndexByte(resource, '-')+1] + "*"
	}
	return strings.ToValidUTF8(resource[:min(len(resource), maxLabelBytes)], "\uFFFD")
}

// A table holds one T, a struct of metrics, for each value of one label.
type table[T any] struct {
	fill func(series) *T
	*families

	mu   sync.Mutex
	rows map[string]*T
}

func newTable[T any](subsystem, labelName string, fill func(series) *T) *table[T] {
	f := &families{Registry: prometheus.NewRegistry(), subsystem: subsystem, labelName: labelName, byName: map[string]family{}}
	// A row made and thrown away declares every family, so that a registry
	// knows them all before the first job starts.
	fill(series{families: f})
	for _, declared := range f.byName {
		declared.Reset()
	}
	return &table[T]{fill: fill, families: f, rows: map[string]*T{}}
}

// row returns the metrics of a resource, and their label. A name past the limit
// is not remembered, so memory stays flat however many are seen.
func (t *table[T]) row(resource string) (*T, string) {
	label := labelOf(resource)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows[label] == nil && len(t.rows) >= MaxLabels {
		label = Overflow
	}
	if t.rows[label] == nil {
		t.rows[label] = t.fill(series{t.families, label})
	}
	return t.rows[label], label
}

func (t *table[T]) all() []*T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.rows))
}
