package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/demo"
	"github.com/beampubsub/beampubsub/cmd/beampubsub/internal/progress"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func (a *app) demo() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a pipeline survive a hung broker, with no set-up",
		Long: `Relay orders through a Beam pipeline on the embedded broker. The broker hangs,
a close overruns its budget, the job restarts, and its metrics show the residue.
The demo fails if what arrived differs from what was sent. It takes about 15s.`,
		Example: "  beampubsub demo",
		Run: func(*cobra.Command, []string) {
			a.task = func(ctx context.Context) error {
				if !a.verbose {
					slog.SetDefault(slog.New(slog.DiscardHandler)) // The story says it all.
				}
				return demo.Run(ctx, os.Stdout)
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
				return pipelines.ServeWorkers(ctx, listen, pipelines.ShutdownTimeout(a.shutdownTimeout))
			}
			return checkListenAddress("--listen", listen)
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "the `HOST:PORT` to serve on (required)")
	return cmd
}

func (a *app) emulator() *cobra.Command {
	var (
		listen, project string
		plain, ordered  []string
	)
	cmd := &cobra.Command{
		Use:   "emulator",
		Short: "Serve an in-memory Pub/Sub for development",
		Long: `Serve the embedded broker, which enforces the service's limits, leases, flow
control and ordering. It keeps all in memory, and has no TLS and no credentials.`,
		Example: `  export PUBSUB_EMULATOR_HOST=127.0.0.1:8085 GOOGLE_CLOUD_PROJECT=shop
  beampubsub emulator --create orders:orders-in --create shipping:shipping-in`,
		RunE: func(*cobra.Command, []string) error {
			project = cmp.Or(projectOr(project), pubsubtest.Project)
			first, firstErr := resources(project, "--create", plain)
			second, secondErr := resources(project, "--create-ordered", ordered, pubsubtest.Ordered())
			a.task = func(ctx context.Context) error {
				server, err := pubsubtest.Listen(listen, append(first, second...)...)
				if err != nil {
					return fmt.Errorf("cannot start the emulator: %w", err)
				}
				defer server.Close()
				slog.Info("the emulator is listening", "address", server.Addr(), "project", project)
				<-ctx.Done()
				return nil
			}
			return cmp.Or(firstErr, secondErr, checkListenAddress("--listen", listen))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "127.0.0.1:8085", "the `HOST:PORT` to serve on")
	flags.StringArrayVar(&plain, "create", nil, "create `TOPIC:SUBSCRIPTION`, or a TOPIC alone; repeatable")
	flags.StringArrayVar(&ordered, "create-ordered", nil, "create `TOPIC:SUBSCRIPTION` with message ordering; repeatable")
	flags.StringVar(&project, "project", "", "the project `ID` of short names (default $GOOGLE_CLOUD_PROJECT, or "+pubsubtest.Project+")")
	return cmd
}

func resources(project, flag string, pairs []string, options ...pubsubtest.SubscriptionOption) (created []pubsubtest.Option, err error) {
	for _, pair := range pairs {
		topic, subscription, paired := cutPair(pair)
		if topic, err = names.Topic(project, topic); err == nil && paired {
			subscription, err = names.Subscription(project, subscription)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s takes TOPIC:SUBSCRIPTION: %w", flag, err)
		case paired:
			created = append(created, pubsubtest.Subscription(topic, subscription, options...))
		default:
			created = append(created, pubsubtest.Topic(topic))
		}
	}
	return created, nil
}

// cutPair passes over the colon that a project's ID may have in a full name.
func cutPair(pair string) (topic, subscription string, paired bool) {
	id := max(0, strings.Index(pair, "/topics/"))
	topic, subscription, paired = strings.Cut(pair[id:], ":")
	return pair[:id] + topic, subscription, paired
}
