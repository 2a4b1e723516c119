package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
)

// roleVariable makes this program one of its own child processes.
const roleVariable = "BEAMPUBSUB_BENCHMARK_ROLE"

// role is what a child process does: it is the broker, or with the broker's address a pipeline.
type role struct {
	Scenario scenario
	Address  string
}

func play(ctx context.Context, encoded string) error {
	var r role
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return fmt.Errorf("%s is for the benchmark's own use: unset it", roleVariable)
	}
	if r.Address == "" {
		return serve(ctx, r.Scenario, os.Stdin, os.Stdout)
	}
	if r.Scenario.History != "" {
		return runWindowed(ctx, r.Scenario, r.Address)
	}
	return runPipeline(ctx, r.Scenario, r.Address)
}
