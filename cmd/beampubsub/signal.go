package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/beampubsub/beampubsub/internal/launch"
)

// Together these keep the promise that the process is gone within a second of its budget.
const (
	// overtime lets a stop that has used its whole budget still report.
	overtime = 600 * time.Millisecond
	// lastWords is how long a hard exit waits to write its reason to standard error,
	// which may be blocked.
	lastWords = 200 * time.Millisecond
)

// stopOnSignal returns a context that ends with SIGINT, SIGTERM or SIGHUP.
// A second signal, or a stop that outlasts its budget, ends the process.
func (a *app) stopOnSignal() context.Context {
	// A closed output must be an error to handle, not the death of the process.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// A terminal that closes sends more than one, so these never count as a second signal.
	hangUps := make(chan os.Signal, 1)
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores SIGHUP, and Notify would undo that.
		signal.Notify(hangUps, syscall.SIGHUP)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		select {
		case <-signals:
		case <-hangUps:
		}
		stop()
		overdue := time.After(a.shutdownTimeout + overtime)
		time.Sleep(launch.EchoWithin)
		for len(signals) > 0 {
			<-signals
		}
		slog.Info("stopping; a second signal ends the process at once", "within", a.shutdownTimeout)
		var why error
		select {
		case <-signals:
			why = errors.New("ended by a second signal: what was not acked will be delivered again")
		case <-overdue:
			why = fmt.Errorf("the stop did not end within the shutdown timeout of %v: what was not acked will be delivered again", a.shutdownTimeout)
		}
		if status := a.status.Load(); status != nil {
			os.Exit(*status) // Only standard error is left to wait for.
		}
		a.complain(why)
		a.printResidue()
		a.console.Flush(lastWords)
		os.Exit(exitFailed)
	}()
	return ctx
}
