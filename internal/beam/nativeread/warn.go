package nativeread

import (
	"context"
	"flag"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph"
	pipepb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/pipeline_v1"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/internal/beam/ackplan"
	"github.com/beampubsub/beampubsub/internal/logs"
)

const atLeastOnce = "streaming_mode_at_least_once"

// Warn logs what the native reads of p, Beam's own too, will not get from
// Dataflow. It does nothing if there is none, or if Beam cannot build p.
func Warn(ctx context.Context, p *beam.Pipeline) {
	steps, _, _ := p.Build()
	var messages []*graph.Node
	var subscriptions []string
	for _, step := range steps {
		var read pipepb.PubSubReadPayload
		if step.Payload == nil || step.Payload.URN != urn || proto.Unmarshal(step.Payload.Data, &read) != nil {
			continue
		}
		messages = append(messages, step.Output[0].To)
		if read.Subscription != "" && !slices.Contains(subscriptions, read.Subscription) {
			subscriptions = append(subscriptions, read.Subscription)
		}
		// The workers' roles cannot be seen from here, so this is no warning.
		if read.Topic != "" || read.TimestampAttribute != "" {
			logs.Info("Dataflow makes a subscription of its own for a topic or a timestamp attribute: give the worker service account roles/pubsub.editor, or the permissions in docs/dataflow.md",
				"read", read.Topic+read.Subscription)
		}
	}
	if len(messages) == 0 {
		return
	}
	warnOfMode()
	warnOfSteps(behind(steps, messages))
	warnOfSubscriptions(ctx, subscriptions)
}

// warnOfMode warns of Dataflow's at-least-once mode. It looks the flags up by
// name, since importing Beam's Dataflow runner would define all of its flags.
func warnOfMode() {
	for _, name := range []string{"dataflow_service_options", "experiments"} {
		if f := flag.Lookup(name); f != nil && slices.Contains(strings.Split(f.Value.String(), ","), atLeastOnce) {
			logs.Warn("in its at-least-once mode Dataflow removes no duplicates, so a message can be written or counted twice: for exact results, take "+atLeastOnce+" out of the flag",
				"flag", "--"+name)
		}
	}
}

// behind returns the steps that elements of the collections can reach, other than as a side input.
func behind(steps []*graph.MultiEdge, collections []*graph.Node) (reached []*graph.MultiEdge) {
	isReached := func(in *graph.Inbound) bool { return in.Kind == graph.Main && slices.Contains(collections, in.From) }
	for _, step := range steps { // A step comes after those that feed it, so one pass is enough.
		if slices.ContainsFunc(step.Input, isReached) {
			reached = append(reached, step)
			for _, out := range step.Output {
				collections = append(collections, out.To)
			}
		}
	}
	return reached
}

func warnOfSteps(steps []*graph.MultiEdge) {
	for _, step := range steps {
		if ackplan.ClosesWindows(step) {
			windows := step.Input[0].From.WindowingStrategy()
			logs.Warn("on Dataflow a message that comes after its window's end and allowed lateness can be dropped: give beam.WindowInto a beam.AllowedLateness that covers your latest messages",
				"step", nameOf(step), "allowed_lateness", time.Duration(windows.AllowedLateness)*time.Millisecond)
		}
	}
	if first := slices.IndexFunc(steps, groups); first >= 0 {
		logs.Warn("on Dataflow rows have no window_start, window_end, window_part or window_version, and sink.RowOf gives none: use beam.PanesAccumulate, write each row's window and pane index yourself, and keep the highest index",
			"step", nameOf(steps[first]))
	}
}

func groups(step *graph.MultiEdge) bool { return step.Op == graph.CoGBK }

func nameOf(step *graph.MultiEdge) string {
	return strings.TrimPrefix(step.Scope().String()+"/"+step.Name(), "root/")
}
