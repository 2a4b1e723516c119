package page

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/testkit/browser"
)

const markup = `"'></span></pre><img src="http://elsewhere.invalid/x"><script>document.title="taken"</script>`

// awkward has markup and a long word in every text, and more branches than fit.
func awkward(count int64) *status.Report {
	text, now := markup+strings.Repeat("W", 200), time.Now()
	r := &status.Report{
		Time: now,
		Problems: []status.Problem{
			{Kind: status.Hang, What: text, Since: now, StepID: status.StepID{Step: text}, Stack: text},
			{Kind: status.Retrying, What: "Calls are retried.", Since: now, StepID: status.StepID{Step: "branch 1"}},
		},
		Reads: []status.Read{{
			Subscription: text, Received: 1 << 50, ReceivedPerSecond: 123456.7, Watermark: status.Watermark{Time: now, HeldBy: text},
			Unacked: status.Unacked{Messages: 1, Holds: []status.Hold{{WaitsFor: "a checkpoint", Messages: 1, Oldest: now}}},
		}},
		Steps: []status.Step{{Name: text, Resources: []string{text}, In: new(int64(1 << 50)), Out: &count, CallSeconds: 45}},
	}
	last := status.Step{Name: "Flatten", In: new(int64(0))}
	for i := range 30 {
		r.Steps = append(r.Steps, status.Step{Name: fmt.Sprint("branch ", i), Inputs: []string{text}})
		last.Inputs = append(last.Inputs, fmt.Sprint("branch ", i))
	}
	r.Steps = append(r.Steps, last)
	return r
}

// worstContrast is the least WCAG ratio of any text to what lies behind it.
const worstContrast = `(() => {
	const light = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => (c /= 255) <= .04045 ? c / 12.92 : ((c + .055) / 1.055) ** 2.4)
		.reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05);
	const behind = e => getComputedStyle(e).backgroundColor == "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : getComputedStyle(e).backgroundColor;
	return Math.min(...[...document.querySelectorAll("#gone, main *")].map(e => light(getComputedStyle(e).color) / light(behind(e))).map(r => Math.max(r, 1 / r)));
})()`

func TestThePageInABrowser(t *testing.T) {
	var count atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			t.Errorf("the page sent a %s", r.Method)
		}
		w.Header().Set("Content-Security-Policy", Policy)
		if err := Write(w, awkward(count.Load())); err != nil {
			t.Error(err)
		}
	}))
	defer server.Close()
	tab := browser.Open(t)

	backgrounds := map[string]bool{}
	for scheme, width := range map[string]int{"light": 1200, "dark": 320} {
		tab.Visit(server.URL, width, scheme)
		browser.Eval[bool](tab, `document.querySelector("details").open = true`)
		if over := browser.Eval[int](tab, `document.documentElement.scrollWidth - document.documentElement.clientWidth`); over > 0 {
			t.Errorf("at a width of %d, the page is %d too wide", width, over)
		}
		if contrast := browser.Eval[float64](tab, worstContrast); contrast < 4.5 {
			t.Errorf("in %s, some text has a contrast of %.1f", scheme, contrast)
		}
		backgrounds[browser.Eval[string](tab, `getComputedStyle(document.body).backgroundColor`)] = true
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}

	count.Store(1234567)
	tab.Await(`document.querySelector(".out").innerText == "1,234,567 out"`)
	if !browser.Eval[bool](tab, `document.querySelector("details").open`) {
		t.Error("a refresh closed the stack")
	}
	if n := strings.Count(browser.Eval[string](tab, `document.body.innerText`), markup); n != 6 {
		t.Errorf("the markup shows as text in %d places, not 6", n)
	}
	if browser.Eval[bool](tab, `document.title == "taken" || !!document.querySelector("img, main script")`) {
		t.Error("a name became markup")
	}
	elsewhere := slices.DeleteFunc(tab.Requests, func(url string) bool { return url == server.URL+"/" || url == "data:," })
	if len(elsewhere)+len(tab.Errors) > 0 {
		t.Errorf("the page fetched %q, and logged %q", elsewhere, tab.Errors)
	}

	if browser.Eval[bool](tab, `document.getElementById("gone").checkVisibility()`) {
		t.Error("the page says that a process which answers does not")
	}
	server.Close()
	tab.Await(`document.getElementById("gone").checkVisibility() && document.querySelector(".what")`)
}

func TestLanesJoinEachStepToItsInputs(t *testing.T) {
	var got []string
	for _, r := range layOut([]status.Step{
		{Name: "read"},
		{Name: "left", Inputs: []string{"read"}},
		{Name: "right", Inputs: []string{"read"}},
		{Name: "join", Inputs: []string{"left", "right"}},
	}) {
		got = append(got, fmt.Sprint(r.X, ": ", r.Lines))
	}
	want := []string{
		"8: M8 50V100",
		"24: M8 0V100M8 0C8 30 24 20 24 50M24 50V100",
		"8: M8 0C8 30 8 20 8 50M24 0V100M8 50V100",
		"8: M8 0C8 30 8 20 8 50M24 0C24 30 8 20 8 50",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
