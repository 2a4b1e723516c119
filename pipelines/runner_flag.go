package pipelines

import (
	"fmt"

	"github.com/beampubsub/beampubsub/internal/beam/runner"
	"github.com/beampubsub/beampubsub/internal/client/errs"
	"github.com/beampubsub/beampubsub/internal/logs"
)

// checkRunnerFlag refuses to run a pipeline here that Beam's --runner flag sends
// elsewhere. Run chooses its runner by its options alone.
func checkRunnerFlag(onFlink bool) error {
	used := "prism"
	if onFlink {
		used = "flink"
	}
	switch asked := runner.Flag(); asked {
	case "", used:
		return nil
	case "prism", "direct": // Beam's ptest sets these for a whole test binary.
		logs.Warn("pipelines.Run does not follow --runner", "asked", asked, "used", used)
		return nil
	case "flink":
		return errs.Permanent(fmt.Errorf("--runner is %q, but pipelines.Run runs on Flink only when it is given pipelines.OnFlink", asked))
	default:
		return errs.Permanent(fmt.Errorf("--runner is %q, but pipelines.Run runs only on Prism, or on Flink with pipelines.OnFlink: submit with beamx.Run, or leave the flag out", asked))
	}
}
