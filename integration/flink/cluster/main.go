// Command cluster is "beampubsub flink" with a test's defaults: free ports, and a
// temporary directory. It builds without Beam, and can fill the cache alone.
//
//	go run ./integration/flink/cluster
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/beampubsub/beampubsub/internal/flink/local"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("cluster: ")
	var config local.Config
	flag.StringVar(&config.Cache, "cache", "", "keep the jars in this `directory` (default: in the user's cache directory)")
	flag.StringVar(&config.Dir, "dir", "", "keep logs and checkpoints in this `directory` (default: a temporary one, removed at a clean stop)")
	flag.IntVar(&config.JobPort, "job-port", local.AnyPort, "the job server's `port` (default: a free one)")
	flag.IntVar(&config.RESTPort, "rest-port", local.AnyPort, "the `port` of Flink's REST API and dashboard (default: a free one)")
	fetchOnly := flag.Bool("fetch-only", false, "fill the cache, and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, config, *fetchOnly)
	signalled := ctx.Err() != nil
	stop()
	if err != nil && !signalled {
		log.Fatal(err)
	}
}

func run(ctx context.Context, config local.Config, fetchOnly bool) (err error) {
	if fetchOnly {
		_, err = local.Fetch(ctx, config.Cache)
		return err
	}
	if config.Dir == "" {
		if config.Dir, err = os.MkdirTemp("", "beampubsub-flink-"); err != nil {
			return err
		}
		defer func() {
			if err == nil {
				err = os.RemoveAll(config.Dir)
			}
		}()
	}
	return local.Run(ctx, config, os.Stdout)
}
