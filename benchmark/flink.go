package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/beampubsub/beampubsub/internal/flink/local"
)

// cluster is a Flink cluster on this machine. The zero value is none.
type cluster struct {
	JobEndpoint     string
	TaskManagerPIDs []int
}

func startCluster(ctx context.Context, dir string) (c cluster, stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	ready, announce := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		announce.CloseWithError(local.Run(ctx, local.Config{Dir: dir}, announce))
	}()
	stop = func() {
		cancel()
		ready.Close()
		<-ended
	}
	if err := json.NewDecoder(ready).Decode(&c); err != nil {
		stop()
		return c, nil, fmt.Errorf("starting Flink: %w; or leave it out with -scenarios", err)
	}
	return c, stop, nil
}

// cpu is what the task managers have used so far.
func (c cluster) cpu() (total time.Duration, err error) {
	for _, pid := range c.TaskManagerPIDs {
		used, failure := usageOf(pid)
		total, err = total+used.cpu, errors.Join(err, failure)
	}
	return total, err
}
