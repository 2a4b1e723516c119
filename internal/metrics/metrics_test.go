package metrics

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/goleak"

	"github.com/beampubsub/beampubsub/connector"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestNothingIsInTheDefaultRegistry(t *testing.T) {
	ForSource("projects/p/subscriptions/default")
	gathered, err := prometheus.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range gathered {
		if strings.HasPrefix(f.GetName(), Namespace) {
			t.Errorf("%s is in the default registry", f.GetName())
		}
	}
}

func TestMetricsFollowPrometheusConventions(t *testing.T) {
	ForSource("projects/p/subscriptions/lint")
	ForSink("projects/p/topics/lint")
	problems, err := testutil.CollectAndLint(Collector())
	if err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func newCounterTable() *table[prometheus.Counter] {
	return newTable("test", "topic", func(s series) *prometheus.Counter {
		return new(s.counter("things_total", "Things."))
	})
}

func TestLabelsAreBoundedAndNothingGoesUncounted(t *testing.T) {
	const topics = 100_000
	counters := newCounterTable()
	for i := range topics {
		counter, _ := counters.row(fmt.Sprint("projects/p/topics/t", i))
		(*counter).Inc()
	}
	if got := testutil.CollectAndCount(counters); got != MaxLabels+1 || len(counters.rows) != got {
		t.Errorf("%d series in %d rows, want %d", got, len(counters.rows), MaxLabels+1)
	}
	if got := Value(*counters.rows[Overflow]); got != topics-MaxLabels {
		t.Errorf("overflow = %v, want %d", got, topics-MaxLabels)
	}
	if _, label := counters.row("projects/p/topics/t0"); label == Overflow {
		t.Error("an early topic lost its label")
	}
}

func TestLabelOf(t *testing.T) {
	const temporary = "projects/p/subscriptions/" + TemporaryPrefix
	for resource, want := range map[string]string{
		"projects/p/subscriptions/a-1": "projects/p/subscriptions/a-1",
		temporary + "my-orders-x81kq":  temporary + "my-orders-*",
		temporary + "x81kq":            temporary + "*",
		"bad\xffbyte":                  "bad\uFFFDbyte",
		"x" + strings.Repeat("é", 999): "x" + strings.Repeat("é", 255) + "\uFFFD",
	} {
		if _, got := newCounterTable().row(resource); got != want {
			t.Errorf("label of %q = %q, want %q", resource, got, want)
		}
	}
}

func TestAgeFollowsTheOldestOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		age, now := ForSource("projects/p/subscriptions/age").OldestHeld, time.Now()
		track := func(at time.Time) func() { return age.Track(func() time.Time { return at }) }
		want := func(want time.Duration) {
			t.Helper()
			if got := age.Value(); got != want {
				t.Errorf("age = %v, want %v", got, want)
			}
		}
		defer track(time.Time{})()
		defer track(now.Add(time.Hour))()
		want(0)
		defer track(now.Add(-time.Second))()
		remove := track(now.Add(-time.Minute))
		time.Sleep(time.Second)
		want(61 * time.Second)
		remove()
		want(2 * time.Second)
	})
}

func TestTotalsAddUpOverLabels(t *testing.T) {
	want := Totals()
	want.Received += 5
	want.Failed += 3
	ForSource("projects/p/subscriptions/one").Received.Add(2)
	ForSource("projects/p/subscriptions/two").Received.Add(3)
	ForSink("projects/p/topics/one").Failed(connector.Refused).Add(1)
	ForSink("projects/p/topics/one").Failed("unheard of").Add(2)
	if got := Totals(); got != want {
		t.Errorf("Totals() = %+v, want %+v", got, want)
	}
}
