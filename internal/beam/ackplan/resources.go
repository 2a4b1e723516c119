package ackplan

import (
	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/internal/client/wait"
)

// Client is the DoFn of a read or a write.
type Client interface {
	// Resources returns the topics and subscriptions that it cannot start without.
	Resources() []wait.Resource
}

// Resources returns those of all the reads and writes in p.
func Resources(p *beam.Pipeline) ([]wait.Resource, error) {
	steps, _, err := p.Build()
	var resources []wait.Resource
	for _, step := range steps {
		if client, ok := doFn[Client](step); ok {
			resources = append(resources, client.Resources()...)
		}
	}
	return resources, err
}
