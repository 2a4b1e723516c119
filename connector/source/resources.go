package source

import "github.com/beampubsub/beampubsub/internal/client/wait"

// Resources implements [ackplan.Client].
func (fn *readFn) Resources() []wait.Resource {
	var resources []wait.Resource
	for _, in := range fn.Config.Inputs {
		r := wait.Resource{Connection: fn.Config.Connection, Name: in.Subscription}
		if in.Create != nil {
			r.CreatedByJob, r.CreatedFrom = true, []string{in.Create.Topic}
			if dead := in.Create.DeadLetterTopic; dead != "" {
				r.CreatedFrom = append(r.CreatedFrom, dead)
			}
		}
		resources = append(resources, r)
	}
	if topic := fn.Config.DeadLetterTopic; topic != "" {
		resources = append(resources, wait.Resource{Connection: fn.Config.Connection, Name: topic})
	}
	return resources
}
