package main

import (
	"context"
	"errors"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/beampubsub/beampubsub/internal/flink/local"
)

func (a *app) flink() *cobra.Command {
	var config local.Config
	cmd := &cobra.Command{
		Use:   "flink --dir DIR",
		Short: "Run a Flink cluster on this machine",
		Long: `Run a Flink cluster and Beam's job server on loopback, until a signal. Its logs
and checkpoints are under DIR, and outlive it. When it is ready it prints one line
of JSON with its addresses. It needs Java; the first start also needs a JDK, Maven
and pip, through which it fetches 280 MB of pinned files.`,
		Example: `  beampubsub flink --dir ~/flink
  beampubsub relay --project shop --subscription orders-in --topic shipping \
      --runner flink --job-endpoint 127.0.0.1:8099`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if config.Dir == "" {
				return errors.New("flink needs --dir")
			}
			for name, port := range map[string]*int{"job-port": &config.JobPort, "rest-port": &config.RESTPort} {
				if !cmd.Flags().Changed(name) {
					*port = local.UsualPort
				}
			}
			a.task = func(ctx context.Context) error { return local.Run(ctx, config, os.Stdout) }
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Dir, "dir", "", "keep logs and checkpoints under `DIR` (required)")
	flags.Var(integer(&config.JobPort, 0, 0, math.MaxUint16), "job-port", "the job server's port; 0 is any free one (default: as last time in DIR, or 8099)")
	flags.Var(integer(&config.RESTPort, 0, 0, math.MaxUint16), "rest-port", "the port of Flink's REST API and dashboard (default: as last time in DIR, or 8081)")
	flags.StringVar(&config.Cache, "cache", "", "keep the fetched files under `DIR` (default: in your cache directory)")
	return cmd
}
