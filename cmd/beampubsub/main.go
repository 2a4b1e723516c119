// Command beampubsub relays, counts, publishes and prints Pub/Sub messages. Run
// "beampubsub demo" for a tour, and see docs/cli.md for the reference.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/core/runtime/harness/init" // Beam's worker mode.

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/internal/message/lines"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/residue"
)

// The exit statuses.
const (
	exitClean  = 0
	exitFailed = 1
	exitUsage  = 2
)

// app is one invocation. A command only checks its flags and leaves a task, so
// every error before that is wrong usage, and every error after it a failure.
type app struct {
	console *progress.Console

	verbose         bool
	metricsAddr     string
	shutdownTimeout time.Duration

	task func(context.Context) error
	// figures are what the summary reports, and quiet says that there is no live line.
	figures progress.Figures
	quiet   bool
}

// gcPercent trades some CPU for memory, since Beam's code alone takes 50 MiB.
// docs/performance.md has the figures with and without it.
const gcPercent = 50

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	if startedByBeam(os.Args[1:]) {
		flag.Parse()
		beam.Init() // Serves as a worker, and exits.
	}
	a := &app{console: progress.NewConsole(os.Stderr)}
	if cmd, err := a.root().ExecuteC(); err != nil {
		a.complain(fmt.Errorf("%w\nSee '%s --help'.", err, cmd.CommandPath())) //nolint:staticcheck // It is printed as it is.
		os.Exit(exitUsage)
	}
	if a.task != nil {
		os.Exit(a.run())
	}
}

// startedByBeam recognises the flags with which a PROCESS or DOCKER environment
// starts a worker.
func startedByBeam(args []string) bool {
	return len(args) > 0 && strings.HasPrefix(args[0], "-") &&
		slices.ContainsFunc(args, regexp.MustCompile(`^--?worker(=true)?$`).MatchString)
}

func (a *app) run() (status int) {
	ctx := a.stopOnSignal()
	level := slog.LevelInfo
	if a.verbose {
		level = slog.LevelDebug
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(a.console, &slog.HandlerOptions{Level: level})))
	if a.metricsAddr != "" {
		if _, err := monitoring.Serve(a.metricsAddr); err != nil {
			a.complain(err)
			return exitFailed
		}
	}

	began, reports, hide := time.Now(), a.figures != progress.Figures{}, func() {}
	if reports && !a.quiet {
		hide = a.console.Show(a.figures)
	}
	err := a.task(ctx)
	hide()

	if counts := metrics.Totals(); reports && (err == nil || counts != (metrics.Counts{})) {
		fmt.Fprintln(a.console, a.figures.Summary(counts, time.Since(began)))
	}
	if err != nil {
		a.complain(err)
		status = exitFailed
	}
	a.printResidue()
	return status
}

// inFlagTerms words the library's advice for the command line.
var inFlagTerms = strings.NewReplacer(
	"sink.DeliveryTimeout (--delivery-timeout)", "--delivery-timeout",
	"sink.MaxRefusals (--max-refusals)", "--max-refusals",
	"sink.DeadLetterTopic (--dead-letter-topic), sink.DropFailures, or a transform that reads the Failed output", "--dead-letter-topic",
	", make such messages smaller before the sink, or take them from the Failed output instead", ", or relay them to a topic that accepts them",
	"sink.DeliveryTimeout", "--delivery-timeout",
	"sink.DeadLetterTopic", "--dead-letter-topic",
	"sink.Linger", "--linger",
	"source.MaxLease", "--max-lease",
	"source.AckAfter: ", "",
	"sink.Write: ", "",
)

func (a *app) complain(err error) {
	text := err.Error()
	if a.verbose {
		text = fmt.Sprintf("%+v", err)
	}
	rows := strings.Split(inFlagTerms.Replace(strings.ReplaceAll(text, "\t", "  ")), "\n")
	for i := range rows {
		rows[i] = lines.Escape(rows[i])
	}
	fmt.Fprintf(a.console, "beampubsub: %s\n", strings.Join(rows, "\n"))
}

func (a *app) printResidue() {
	for _, count := range residue.Snapshot() {
		if count.Value > 0 {
			fmt.Fprintln(a.console, count.Metric(), count.Value)
		}
	}
}
