package rows

import (
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/typex"

	"github.com/beampubsub/beampubsub/internal/read/progress"
)

func TestAnObjectGetsTheFieldsThatItLacks(t *testing.T) {
	n := &Namer{table: &Table{ID: "run", Record: progress.New(progress.Plan{})}}
	const bounds = `"window_start":"1970-01-01T00:00:00Z","window_end":"1970-01-01T00:00:01.5Z",`
	for object, want := range map[string]string{
		`{}`:                      `{` + bounds + `"window_part":"run","window_version":0}`,
		`{"window_part":7}`:       `{"window_part":7,` + bounds + `"window_version":0}`,
		`{"a":{"window_part":7}}`: `{"a":{"window_part":7},` + bounds + `"window_part":"run","window_version":0}`,
		`[1]`:                     `[1]`,
	} {
		if got := string(n.AddFields(window.IntervalWindow{End: 1500}, typex.NoFiringPane(), []byte(object))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLateRowsOfOneReleaseStayApartOnceTheyLoseTheirWindows(t *testing.T) {
	n := &Namer{table: &Table{ID: "run", Record: progress.New(progress.Plan{})}}
	parts := map[string]bool{}
	for _, w := range []window.IntervalWindow{{End: 1000}, {Start: 1000, End: 2000}} {
		row, _ := n.Name(window.GlobalWindow{}, RowStamp(9000, 0).From(w).Pane(typex.PaneLate))
		parts[row.Part] = true
	}
	if len(parts) != 2 {
		t.Errorf("got %v", parts)
	}
}
