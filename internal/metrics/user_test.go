package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
)

func forgetUserMetrics(t *testing.T) {
	t.Cleanup(func() { users.values, users.dropped = map[UserMetric]UserValue{}, 0 })
}

func TestUserMetricsAddUpOverReportsAndBundles(t *testing.T) {
	forgetUserMetrics(t)
	for kind := range UserDistribution + 1 {
		// The kinds share a name, which has all that a metric's own name must not.
		m := UserMetric{Kind: kind, Step: "a", Namespace: "my.shop", Name: "größe\n\"}\xff"}
		first, second := UserValue{Sum: 10, Count: 1, Min: 10, Max: 10}, UserValue{Sum: 30, Count: 2, Min: 10, Max: 20}
		m.Record(UserValue{}, first)
		m.Record(first, second)
		m.Record(UserValue{}, UserValue{Sum: 5, Count: 1, Min: 5, Max: 5})
	}
	text, err := testutil.CollectAndFormat(users, expfmt.TypeTextPlain,
		"beampubsub_user_total", "beampubsub_user_value", "beampubsub_user_distribution", "beampubsub_user_distribution_min", "beampubsub_user_distribution_max")
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]int{"total": 35, "value": 5, "distribution_sum": 35, "distribution_count": 3, "distribution_min": 5, "distribution_max": 20} {
		if line := fmt.Sprintf(`beampubsub_user_%s{beam_namespace="my.shop",name="größe\n\"}`+"\uFFFD"+`",step="a"} %d`+"\n", name, value); !strings.Contains(string(text), line) {
			t.Errorf("no %s in\n%s", line, text)
		}
	}
}

func TestUserMetricsAreBounded(t *testing.T) {
	forgetUserMetrics(t)
	for i := range MaxUserMetrics + 50 {
		UserMetric{Name: fmt.Sprint(i, strings.Repeat("x", 5000))}.Record(UserValue{}, UserValue{Sum: 1})
	}
	first := UserMetric{Name: "0" + strings.Repeat("x", maxUserNameRunes-1)}
	first.Record(UserValue{}, UserValue{Sum: 1})
	if n := testutil.CollectAndCount(users, "beampubsub_user_total"); n != MaxUserMetrics || users.dropped != 50 || users.values[first].Sum != 2 {
		t.Errorf("%d series, %d dropped, and the first is at %d", n, users.dropped, users.values[first].Sum)
	}
}
