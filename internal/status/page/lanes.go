package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/beampubsub/beampubsub/internal/status"
)

// The graph is drawn as a history of commits is: a row for each step, and beside the rows a lane
// for each output that a later step has yet to read. That fits any graph on a narrow screen.

const (
	laneWidth = 16
	// mostLanes bounds the width. Lanes beyond it are drawn closer together.
	mostLanes = 8
)

// A row is a step, and the part of the graph's lines that lies beside it.
type row struct {
	status.Step
	// Lines is an SVG path, in a box that is 100 high and Units wide. It is shown Width pixels wide, with the step's dot at X.
	Lines           string
	Units, Width, X int
}

// layOut returns the rows of a job's steps. Each step must come after those that it
// reads from.
func layOut(steps []status.Step) []row {
	lastReader := map[string]int{}
	for i, step := range steps {
		for _, input := range step.Inputs {
			lastReader[input] = i
		}
	}
	rows := make([]row, len(steps))
	var lanes []string // For each lane, the step whose output it carries, or "".
	for i, step := range steps {
		above := slices.Clone(lanes)
		own := -1
		for lane, from := range lanes {
			if from != "" && lastReader[from] == i {
				if lanes[lane] = ""; own < 0 {
					own = lane
				}
			}
		}
		if own < 0 {
			if own = slices.Index(lanes, ""); own < 0 {
				own, lanes = len(lanes), append(lanes, "")
			}
		}
		var lines strings.Builder
		for lane, from := range above {
			if from != "" && lanes[lane] == from {
				fmt.Fprintf(&lines, "M%d 0V100", middle(lane))
			}
			if slices.Contains(step.Inputs, from) {
				fmt.Fprintf(&lines, "M%d 0C%[1]d 30 %d 20 %[2]d 50", middle(lane), middle(own))
			}
		}
		if lastReader[step.Name] > i {
			lanes[own] = step.Name
			fmt.Fprintf(&lines, "M%d 50V100", middle(own))
		}
		rows[i] = row{Step: step, Lines: lines.String(), X: middle(own)}
	}
	for i := range rows {
		r := &rows[i]
		r.Units, r.Width = len(lanes)*laneWidth, min(len(lanes), mostLanes)*laneWidth
		r.X = r.X * r.Width / r.Units
	}
	return rows
}

func middle(lane int) int { return lane*laneWidth + laneWidth/2 }
