package subscriber

import (
	"fmt"
	"slices"
	"time"

	"github.com/beampubsub/beampubsub/internal/tracing"
)

// endSpans ends the spans of an ack or nack whose latest attempt returned err,
// but for those of the IDs that are to be tried again.
func (c *caller) endSpans(req call, again []string, sent time.Time, err error) {
	if c.s.spans == nil || req.verb == extend || len(again) == len(req.ackIDs) {
		return
	}
	ended := req.ackIDs
	if len(again) > 0 {
		ended = slices.DeleteFunc(slices.Clone(ended), func(id string) bool { return slices.Contains(again, id) })
	}
	result, results := tracing.Acked, perIDResults(err)
	if req.verb == nack {
		result = tracing.Nacked
	}
	c.s.spans.Answered(result, ended, sent, func(ackID string) error {
		switch cause, named := results[ackID]; {
		case named:
			return fmt.Errorf("the service said %s", cause)
		case len(results) > 0 && !mayPass(err):
			return nil // Only other IDs failed.
		}
		return err
	})
}
