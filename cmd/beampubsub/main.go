// Command beampubsub relays, counts, archives, publishes and prints Pub/Sub
// messages. Run "beampubsub demo" for a tour, and see docs/cli.md for the reference.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/internal/metrics"
	"github.com/beampubsub/beampubsub/monitoring"
	"github.com/beampubsub/beampubsub/pipelines"
)

// The exit statuses.
const (
	exitClean  = 0
	exitFailed = 1
	exitUsage  = 2
)

// app is one invocation. A command only checks its flags and leaves a task, so an
// error before the task runs is wrong usage. The task's error is a failure, unless
// the pipeline was refused.
type app struct {
	console *progress.Console

	trace           bool
	verbose         bool
	logFormat       logFormat
	metricsAddr     string
	shutdownTimeout time.Duration

	task func(context.Context) error
	// figures are what the summary reports, and quiet says that there is no live line.
	figures progress.Figures
	quiet   bool
	// status is set once the task has ended and been reported.
	status atomic.Pointer[int]
}

func main() {
	a := &app{console: progress.NewConsole(os.Stderr)}
	if cmd, err := a.root().ExecuteC(); err != nil {
		a.logFormat = logFormatOf(os.Args[1:])
		a.complain(fmt.Errorf("%w\nSee '%s --help'.", err, cmd.CommandPath())) //nolint:staticcheck // It is printed as it is.
		a.exit(exitUsage)
	}
	if a.task != nil {
		a.exit(a.run())
	}
}

func (a *app) run() (status int) {
	ctx := a.stopOnSignal()
	a.routeLogs()
	if a.metricsAddr != "" {
		if _, err := monitoring.Serve(a.metricsAddr); err != nil {
			a.complain(err)
			return exitFailed
		}
	}

	began, reports, hide := time.Now(), a.figures != progress.Figures{}, func() {}
	if reports && !a.quiet && a.logFormat != jsonLog {
		hide = a.console.Show(a.figures)
	}
	err := a.runTask(ctx)
	hide()

	if counts := metrics.Totals(); reports && (err == nil || counts != (metrics.Counts{})) {
		a.summarize(counts, time.Since(began))
	}
	switch {
	case errors.Is(err, pipelines.ErrRefused):
		a.complain(fmt.Errorf("%w\nSee 'beampubsub --help'.", err)) //nolint:staticcheck // It is printed as it is.
		status = exitUsage
	case err != nil:
		a.complain(err)
		status = exitFailed
	}
	a.printResidue()
	return status
}

// flushLimit is how long the exit waits for a standard error that is blocked.
const flushLimit = 2 * time.Second

func (a *app) exit(status int) {
	a.status.Store(&status)
	a.console.Flush(flushLimit)
	os.Exit(status)
}
