package ackplan

import "github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"

// Resume replaces subscriptions in the reads. earlier maps the name that a read
// would use to the name that an earlier run used.
func (p *Plan) Resume(earlier map[string]string) (err error) {
	for i, source := range p.Sources {
		p.Sources[i] = source.Resuming(earlier)
	}
	for _, step := range p.steps {
		if source, ok := doFn[Source](step); ok {
			if step.DoFn, err = graph.NewDoFn(source.Resuming(earlier), graph.NumMainInputs(graph.MainSingle)); err != nil {
				return err
			}
		}
	}
	return nil
}
