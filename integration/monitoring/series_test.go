package monitoring_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/monitoring"
)

// notOfARelay matches the metrics of packages process and archive, of which a relay has none.
var notOfARelay = regexp.MustCompile(`beampubsub_(process|lookup|archive)_\w+`)

func TestTheAlertsAndPanelsOfCallsAndArchivesNameSeriesThatExist(t *testing.T) {
	metrics.ForProcess("f")
	metrics.ForLookup("f")
	metrics.ForArchive("f")
	page := httptest.NewRecorder()
	monitoring.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	queries := slices.Collect(maps.Values(dashboardQueries(t)))
	for _, r := range alertRules(t) {
		queries = append(queries, r.Expr)
	}
	names := notOfARelay.FindAllString(strings.Join(queries, " "), -1)
	if len(names) == 0 {
		t.Fatal("no query is about calls or archives")
	}
	for _, name := range names {
		if !regexp.MustCompile(`\n` + name + `\{(function|dir)="f"`).MatchString(page.Body.String()) {
			t.Errorf("there is no series %s", name)
		}
	}
}
