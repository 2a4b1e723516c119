package source

import (
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/beam/nativeread"
	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// nativeHorizon is how long Dataflow remembers an ID attribute.
const nativeHorizon = 10 * time.Minute

const ownReaderCost = "one worker reads, the job cannot scale by its backlog, and redeliveries are not removed, so results are at least once"

// readNatively builds a read from Dataflow's own reader, if the pipeline is
// bound for Dataflow and the options allow that. It panics for Spark.
func readNatively(s beam.Scope, cfg *config, options []Option) (messages beam.PCollection, ok bool) {
	name := cfg.Inputs[0].given()
	switch {
	case runner.Flag() == "spark":
		panic("source.Read: Beam's Spark runner can neither resume an endless read nor finalize a bundle, so nothing would be acked: use Flink, Dataflow or Prism")
	case runner.MayBeDataflow():
		logs.Warn("if this pipeline is for Dataflow, pass --runner=dataflow to get its native reader; without that, "+ownReaderCost, "read", name)
		return messages, false
	case !runner.IsDataflow():
		return messages, false
	}
	needed, moot := sortForDataflow(cfg, options)
	if len(needed) > 0 {
		logs.Warn("Dataflow's native reader lacks some options, so this connector's is used: "+ownReaderCost+"; leave them out to get the native one",
			"read", name, "options", needed)
		return messages, false
	}
	if len(moot) > 0 {
		logs.Info("Dataflow's native reader tunes itself, so some options have no effect", "read", name, "options", moot)
	}
	if cfg.TimestampAttribute != "" {
		logs.Warn("Dataflow's native reader needs the timestamp attribute on every message, as RFC 3339 or epoch milliseconds: the publish time does not stand in",
			"read", name, "attribute", cfg.TimestampAttribute)
	}
	var all []beam.PCollection
	for _, in := range cfg.Inputs {
		all = append(all, nativeread.Read(s, in.given(), cfg.TimestampAttribute, cfg.IDAttribute))
	}
	return beam.Flatten(s, all...), true
}

// sortForDataflow names the options that need this package's reader, and those
// that only tune it and so are moot on Dataflow. An option that is not listed
// here counts as needed.
func sortForDataflow(cfg *config, options []Option) (needed, moot []string) {
	if cfg.Connection != (connector.Connection{}) {
		needed = append(needed, "Connect, or PUBSUB_EMULATOR_HOST")
	}
	for _, o := range options {
		switch o.name {
		case "Connect", "AlsoFrom", "TimestampAttribute", "IDAttribute", "KeepLateTimestamps", "RemoveRedeliveries":
		case "FlowControl", "Streams", "MaxLease", "ParkAfter", "SubscriptionProject":
			moot = append(moot, o.name)
		case "DuplicateHorizon":
			if cfg.DuplicateHorizon > nativeHorizon {
				needed = append(needed, o.name)
			}
		case "WatermarkDelay":
			// Dataflow knows the oldest publish time, but can only guess at a producer's.
			if cfg.TimestampAttribute == "" {
				moot = append(moot, o.name)
			} else {
				needed = append(needed, o.name)
			}
		default:
			needed = append(needed, o.name)
		}
	}
	return needed, moot
}

// given returns the subscription or the topic that the user named.
func (in input) given() string {
	if in.Temporary {
		return in.Create.Topic
	}
	return in.Subscription
}
