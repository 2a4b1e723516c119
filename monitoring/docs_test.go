package monitoring_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/beampubsub/beampubsub/monitoring"
)

func TestTheOperationsPageExplainsEveryMetricAndNoOther(t *testing.T) {
	page, err := os.ReadFile("../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	// An explanation is a row of a table: the name, its type, and what it means.
	unmatched := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(beampubsub_\\w+)` \\| (?:counter|gauge|histogram|summary) \\| \\S.+ \\|$").FindAllSubmatch(page, -1) {
		unmatched[string(row[1])] = true
	}

	descs := make(chan *prometheus.Desc)
	go func() {
		defer close(descs)
		monitoring.Collector().Describe(descs)
	}()
	// A Desc gives its name only through String.
	fqName := regexp.MustCompile(`fqName: "(\w+)"`)
	for desc := range descs {
		name := fqName.FindStringSubmatch(desc.String())[1]
		if !unmatched[name] {
			t.Errorf("docs/operations.md does not explain %s", name)
		}
		delete(unmatched, name)
	}
	for name := range unmatched {
		t.Errorf("docs/operations.md explains %s, which does not exist", name)
	}
}
