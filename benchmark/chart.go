package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart is a grid of panels of bars.
const (
	panelWidth, panelHeight = 530, 175
	labelWidth, barsWidth   = 240, 210
	rowHeight, barHeight    = 30, 20
	margin                  = 20
)

type panel struct {
	title, note string
	of          measure
	scenario    string
}

var panels = []panel{
	{"CPU time", "µs a message; less is better", cpu, "small"},
	{"Throughput", "messages/s; more is better", throughput, "small"},
	{"Peak memory", "MiB; less is better", memory, "small"},
	{"p99 latency", "ms at 300 messages/s; less is better", p99, "latency"},
}

// bars returns a bar for each contender of the panel's scenario.
func (p panel) bars() []contender {
	for _, s := range allScenarios() {
		if s.Name == p.scenario {
			return s.contenders
		}
	}
	return nil
}

// chart returns an SVG with a background of its own, so that it reads on a dark page.
func (r *results) chart() string {
	const width, height = 2*panelWidth + 2*margin, 2*panelHeight + 2*margin + 20
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#1f2328">
<title>Relaying 256-byte messages: beampubsub, Google's client and bare RPCs</title>
<rect width="%[1]d" height="%[2]d" rx="6" fill="#ffffff"/>
`, width, height)
	for i, p := range panels {
		fmt.Fprintf(&b, `<g transform="translate(%d %d)">`+"\n", margin+i%2*panelWidth, margin+i/2*panelHeight)
		r.drawPanel(&b, p)
		b.WriteString("</g>\n")
	}
	fmt.Fprintf(&b, `<text x="%d" y="%d" font-size="12" fill="#59636e">Relaying 256-byte messages on loopback. A bar is the median, and its line spans the runs.</text>
</svg>
`, margin, height-margin)
	return b.String()
}

func (r *results) drawPanel(b *strings.Builder, p panel) {
	bars, longest := p.bars(), 0.0
	for _, c := range bars {
		longest = max(longest, r.figure(p.scenario, c, p.of).high)
	}
	x := func(v float64) float64 { return labelWidth + barsWidth*v/longest }

	fmt.Fprintf(b, `<text y="16" font-size="15" font-weight="bold">%s</text><text x="%d" y="16" font-size="13" fill="#59636e">%s</text>`+"\n", p.title, labelWidth, p.note)
	for i, c := range bars {
		f, top := r.figure(p.scenario, c, p.of), 32+i*rowHeight
		colour, weight := "#afb8c1", "normal"
		if c == ours {
			colour, weight = "#2f81f7", "bold"
		}
		fmt.Fprintf(b, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, labelWidth, top, x(f.median)-labelWidth, barHeight, colour)
		fmt.Fprintf(b, `<path d="M%.1f %dH%.1f" stroke="#1f2328" stroke-width="1.5"/>`, x(f.low), top+barHeight/2, x(f.high))
		fmt.Fprintf(b, `<text y="%d" font-weight="%s">%s</text><text x="%.1f" y="%[1]d" font-weight="%[2]s">%[5]s</text>`+"\n",
			top+15, weight, html.EscapeString(contenderTitles[c]), x(f.high)+6, number(f.median))
	}
}
