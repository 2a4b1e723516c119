package health

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/status"
)

// firstAnswerWithin is how long a new link may go unanswered before that is a problem.
const firstAnswerWithin = 3 * time.Second

// AddProblems adds the [Outages] to r.
func AddProblems(r *status.Report) {
	for _, o := range Outages() {
		p := status.Problem{Kind: status.Unreachable, Since: o.Since, Subscription: o.Resource}
		if o.Kind == SinkLink {
			p.Subscription, p.Topic = "", o.Resource
		}
		switch age := r.Time.Sub(o.Since); {
		case errors.Is(o.Err, errNoAnswerYet) && age < firstAnswerWithin:
			continue
		case errors.Is(o.Err, errAwaited):
			p.What = fmt.Sprintf("The job has not started, since the %s %s is missing or cannot be reached. It has waited for %s.", o.Kind, o.Resource, status.Span(age))
		default:
			p.What = fmt.Sprintf("Pub/Sub does not answer for the %s %s, so the network or the service is down: %s", o.Kind, o.Resource, status.Quote(o.Err))
		}
		r.Add(p)
	}
}
