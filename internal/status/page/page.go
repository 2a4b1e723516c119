// Package page shows a status report to a person, as one HTML document that fetches nothing else.
package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"path"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/beampubsub/beampubsub/internal/status"
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// Policy is the page's Content-Security-Policy. It lets only the page's own style and script run.
var Policy = fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'", digest(style), digest(script))

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// parsed waits for the first request, so that a program that serves no page pays nothing.
var parsed = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"count":   humanize.Comma,
		"rate":    func(r float64) string { return humanize.CommafWithDigits(r, digitsOf(r)) },
		"seconds": func(s float64) string { return status.Span(time.Duration(s * float64(time.Second))) },
		"clock":   func(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" },
		"short":   path.Base,
	}).Parse(layout))
})

func digitsOf(rate float64) int {
	if rate < 100 {
		return 1
	}
	return 0
}

// view is what the template is given.
type view struct {
	*status.Report
	Jobs   [][]row
	Style  template.CSS
	Script template.JS
}

// Ago words the time from t to the report.
func (v view) Ago(t time.Time) string { return status.Span(v.Time.Sub(t)) }

// Stuck reports whether some problem stops work. Such problems come first in a report.
func (v view) Stuck() bool { return len(v.Problems) > 0 && v.Problems[0].Kind.Blocks() }

// Trouble returns the likeliest problem of a step, or nil.
func (v view) Trouble(step status.StepID) *status.Problem {
	for _, p := range v.Problems {
		if p.StepID == step {
			return &p
		}
	}
	return nil
}

// Write writes the page of r.
func Write(w io.Writer, r *status.Report) error {
	v := view{Report: r, Style: template.CSS(style), Script: template.JS(script)}
	for from, to := 0, 1; from < len(r.Steps); to++ {
		if to == len(r.Steps) || r.Steps[to].Job != r.Steps[from].Job {
			v.Jobs, from = append(v.Jobs, layOut(r.Steps[from:to])), to
		}
	}
	return parsed().Execute(w, v)
}
