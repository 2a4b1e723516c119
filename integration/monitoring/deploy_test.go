// Package monitoring_test checks the alert rules and the dashboard in deploy/,
// with promtool and against a real Prometheus that scrapes a real relay.
package monitoring_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
)

const (
	deployDir   = "../../deploy/"
	alertPrefix = "BeamPubSub"
)

// tool returns the path of a program that comes with Prometheus.
func tool(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skipf("%s is not installed; Debian's package is prometheus", name)
	}
	return path
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

type rule struct {
	Alert, Expr string
	Annotations struct{ Runbook string }
}

func alertRules(t *testing.T) []rule {
	var file struct{ Groups []struct{ Rules []rule } }
	if err := yaml.Unmarshal(read(t, deployDir+"alerts.yml"), &file); err != nil {
		t.Fatal(err)
	}
	var rules []rule
	for _, group := range file.Groups {
		rules = append(rules, slices.DeleteFunc(group.Rules, func(r rule) bool { return r.Alert == "" })...)
	}
	if len(rules) == 0 {
		t.Fatal("alerts.yml has no alert")
	}
	return rules
}

// dashboardQueries returns each query as Grafana would send it, by its panel's
// title and its letter.
func dashboardQueries(t *testing.T) map[string]string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ RefID, Expr string }
		}
	}
	if err := json.Unmarshal(read(t, deployDir+"dashboard.json"), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$job", ".*", "$instance", ".*", "$__rate_interval", "5s")
	queries := map[string]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			name := panel.Title + "/" + target.RefID
			if queries[name] != "" {
				t.Errorf("two queries are named %s", name)
			}
			queries[name] = variables.Replace(target.Expr)
		}
	}
	return queries
}

func TestPromtoolPassesTheRulesAndTheConfiguration(t *testing.T) {
	for _, args := range [][]string{{"check", "config", deployDir + "prometheus.yml"}, {"test", "rules", deployDir + "alerts_test.yml"}} {
		// Reading the files tells the go command that this test depends on them.
		read(t, args[2])
		read(t, deployDir+"alerts.yml")
		if output, err := exec.Command(tool(t, "promtool"), args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %q: %v\n%s", args, err, output)
		}
	}
}

func TestEveryAlertHasARunbookEntryAndAUnitTest(t *testing.T) {
	var entries []string
	for _, heading := range regexp.MustCompile(`(?m)^### (`+alertPrefix+`\w+)\n\n[^#\n]`).FindAllSubmatch(read(t, "../../docs/runbook.md"), -1) {
		entries = append(entries, string(heading[1]))
	}
	unitTests := read(t, deployDir+"alerts_test.yml")
	rules := alertRules(t)
	for _, r := range rules {
		if !slices.Contains(entries, r.Alert) {
			t.Errorf("docs/runbook.md has no entry for %s", r.Alert)
		}
		if want := "docs/runbook.md#" + strings.ToLower(r.Alert); r.Annotations.Runbook != want {
			t.Errorf("%s links to %q, want %q", r.Alert, r.Annotations.Runbook, want)
		}
		if !regexp.MustCompile(`alertname: ` + r.Alert + `\s+eval_time: \w+\s+exp_alerts:\s+-`).Match(unitTests) {
			t.Errorf("no test in alerts_test.yml makes %s fire", r.Alert)
		}
	}
	if len(entries) != len(rules) {
		t.Errorf("docs/runbook.md has %d entries for %d alerts", len(entries), len(rules))
	}
}
