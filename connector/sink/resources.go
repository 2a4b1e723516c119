package sink

import "github.com/beampubsub/beampubsub/internal/client/wait"

// Resources implements [ackplan.Client].
func (fn *writeFn) Resources() []wait.Resource {
	var resources []wait.Resource
	p := fn.Config.Publisher
	if p.Topic != "" {
		resources = append(resources, wait.Resource{Connection: p.Connection, Name: p.Topic, CreatedByJob: p.CreateTopics})
	}
	if dead := fn.Config.DeadLetterTopic; dead != "" {
		resources = append(resources, wait.Resource{Connection: p.Connection, Name: dead})
	}
	return resources
}
