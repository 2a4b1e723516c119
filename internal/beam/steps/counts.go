package steps

import (
	"slices"

	"github.com/beampubsub/beampubsub/internal/status"
)

// counts has the elements that each transform has taken, and that each collection was given, by their IDs.
type counts map[string]int64

// flow works out every step's elements from those that workers count.
type flow struct {
	counts    counts
	producer  map[string]member
	consumers map[string][]member
}

// A member is a transform in its step.
type member struct {
	Transform
	step int
}

// describe returns the graph's steps, with their counts.
func (g *Graph) describe(c counts) []status.Step {
	f := flow{c, map[string]member{}, map[string][]member{}}
	for i, step := range g.Steps {
		for _, t := range step.Transforms {
			for _, id := range t.Outputs {
				f.producer[id] = member{t, i}
			}
			for _, id := range t.Inputs {
				f.consumers[id] = append(f.consumers[id], member{t, i})
			}
		}
	}
	// In the graph's order, so that a Flatten finds what its inputs were given.
	for _, step := range g.Steps {
		for _, t := range step.Transforms {
			f.fillIn(t)
		}
	}
	described := make([]status.Step, len(g.Steps))
	for i, step := range g.Steps {
		s := &described[i]
		s.Name, s.Resources = step.Name, step.Resources
		for _, t := range step.Transforms {
			for _, id := range slices.Concat(t.Inputs, t.Sides) {
				if from := f.producer[id].step; from != i && !slices.Contains(s.Inputs, g.Steps[from].Name) {
					s.Inputs = append(s.Inputs, g.Steps[from].Name)
				}
			}
			if slices.ContainsFunc(t.Inputs, func(id string) bool { return f.producer[id].step != i }) {
				s.In = plus(s.In, c[t.ID])
			}
			for _, id := range t.Outputs {
				if len(step.Transforms) == 1 || !step.Ours && len(f.consumers[id]) == 0 || f.leaves(id, i) {
					s.Out = plus(s.Out, c[id])
				}
			}
		}
	}
	return described
}

// fillIn works out the counts of t that no worker reports.
func (f flow) fillIn(t Transform) {
	if t.Counts == InAndOut {
		return
	}
	f.counts[t.ID] = 0
	for _, id := range t.Inputs {
		f.counts[t.ID] += f.counts[id]
	}
	for _, id := range t.Outputs {
		switch t.Counts {
		case PassesOn:
			f.counts[id] = f.counts[t.ID]
		case AsConsumed:
			for _, next := range f.consumers[id] {
				f.counts[id] = max(f.counts[id], f.counts[next.ID])
			}
		}
	}
}

// leaves reports whether another step reads a collection.
func (f flow) leaves(collection string, step int) bool {
	return slices.ContainsFunc(f.consumers[collection], func(m member) bool { return m.step != step })
}

func plus(sum *int64, n int64) *int64 {
	if sum != nil {
		n += *sum
	}
	return &n
}
