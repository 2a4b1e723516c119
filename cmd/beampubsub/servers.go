package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/demo"
	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/internal/launch"
	"github.com/beampubsub/beampubsub/pipelines"
)

func (a *app) demo() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a pipeline survive a hung broker, with no set-up",
		Long: `Relay orders through a Beam pipeline on the embedded broker. The broker hangs,
a close overruns its budget, the job restarts, and its metrics show the residue.
It prints the address of its status page, which says what is wrong at each moment.
The demo fails if what arrived differs from what was sent. It takes about 15s.`,
		Example: "  beampubsub demo",
		Run: func(*cobra.Command, []string) {
			a.task = func(ctx context.Context) error {
				if !a.verbose {
					slog.SetDefault(slog.New(slog.DiscardHandler)) // The story says it all.
				}
				return demo.Run(ctx, os.Stdout, cmp.Or(a.metricsAddr, "127.0.0.1:0"), a.options(launch.DefaultRestarts)...)
			}
		},
	}
}

func (a *app) worker() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:   "worker --listen HOST:PORT",
		Short: "Run the worker pool beside a Flink task manager",
		Long: `Run the worker pool beside a Flink task manager, for relay and count with
--worker-pool. It is one process across task restarts, so its metrics show what
an earlier attempt left. It has no authentication: keep it on loopback.`,
		Example: "  beampubsub worker --listen 127.0.0.1:50000 --metrics-addr 127.0.0.1:9464",
		RunE: func(*cobra.Command, []string) error {
			if listen == "" {
				return errors.New("worker needs --listen")
			}
			a.figures = progress.Figures{Reads: true, Publishes: true}
			a.task = func(ctx context.Context) error {
				return pipelines.ServeWorkers(ctx, listen, a.options(0)...)
			}
			return checkListenAddress("--listen", listen)
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "the `HOST:PORT` to serve on (required)")
	return cmd
}
