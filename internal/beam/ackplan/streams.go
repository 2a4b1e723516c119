package ackplan

import (
	"fmt"
	"maps"
)

// ForeignStreams returns the transform IDs of the endless steps that are not
// reads and that no message reaches, such as a periodic.Impulse.
func (g *Graph) ForeignStreams() (ids []string) {
	reached := stepSet{}
	for _, r := range g.reads() {
		maps.Copy(reached, g.after(r.messages))
	}
	for _, step := range g.steps {
		if isForeignStream(step) && !reached[step] {
			ids = append(ids, fmt.Sprint("e", step.ID()))
		}
	}
	return ids
}
