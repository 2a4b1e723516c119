package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// roleVariable makes this program one of its own child processes.
const roleVariable = "BEAMPUBSUB_BENCHMARK_ROLE"

// role is what a child process does. Without a contender it is the broker.
type role struct {
	Scenario  scenario
	Contender contender
	Address   string
}

// The other contenders get the connector's flow control, gRPC's included.
const (
	outstandingMessages = 20_000
	outstandingBytes    = 64 << 20
	streamWindow        = 2 << 20
)

func play(ctx context.Context, encoded string) error {
	var r role
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		return fmt.Errorf("%s is for the benchmark's own use: unset it", roleVariable)
	}
	if r.Contender == "" {
		return serve(ctx, r.Scenario, os.Stdin, os.Stdout)
	}
	in, err := connect(r.Address)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := connect(r.Address)
	if err != nil {
		return err
	}
	defer out.Close()
	switch r.Contender {
	case bare:
		return relayBare(ctx, in, out)
	case googleEager:
		return relayByGoogle(ctx, in, out, r.Scenario.Ordered, time.Millisecond)
	case googleShared:
		return relayByGoogle(ctx, in, in, r.Scenario.Ordered, googleBatchDelay)
	default:
		return relayByGoogle(ctx, in, out, r.Scenario.Ordered, googleBatchDelay)
	}
}

func connect(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(8*streamWindow),
		grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(20<<20)))
}
