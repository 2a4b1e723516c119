// Command cluster runs a local Flink cluster for Beam: a job manager, two task managers and
// Beam's job server, each in a process of its own, on loopback, until it gets a signal.
//
//	go run ./integration/flink/cluster
//
// It needs a JDK, and on its first run mvn and pip, through which it fetches pinned
// jars into the user's cache directory. When the cluster is ready it prints one line of JSON.
// A task manager that dies is replaced.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("cluster: ")
	cache := flag.String("cache", "", "keep the jars in this `directory` (default: in the user's cache directory)")
	dir := flag.String("dir", "", "keep logs and checkpoints in this `directory` (default: a temporary one, removed at a clean stop)")
	jobPort := flag.Int("job-port", 0, "the job server's `port` (default: a free one)")
	restPort := flag.Int("rest-port", 0, "the `port` of Flink's REST API and dashboard (default: a free one)")
	fetchOnly := flag.Bool("fetch-only", false, "fill the cache, and exit")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	lib, err := fetch(ctx, *cache)
	if err == nil && !*fetchOnly {
		err = run(ctx, &cluster{lib: lib, dir: *dir, jobPort: *jobPort, restPort: *restPort})
	}
	signalled := ctx.Err() != nil
	stop()
	if err != nil && !signalled {
		log.Fatal(err)
	}
}

func run(signalled context.Context, c *cluster) (err error) {
	if c.dir == "" {
		if c.dir, err = os.MkdirTemp("", "beampubsub-flink-"); err != nil {
			return err
		}
		defer func() {
			if signalled.Err() != nil {
				_ = os.RemoveAll(c.dir) // only a temporary directory is at stake
			}
		}()
	}
	if c.dir, err = filepath.Abs(c.dir); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(signalled)
	defer c.processes.Wait()
	defer fail(nil)
	if err := c.start(ctx, fail); err != nil {
		return err
	}
	ready, err := c.awaitReady(ctx)
	if err != nil {
		return err
	}
	if err := json.NewEncoder(os.Stdout).Encode(ready); err != nil {
		return fmt.Errorf("announcing the cluster: %w", err)
	}
	<-ctx.Done()
	return context.Cause(ctx)
}
