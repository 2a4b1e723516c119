// Rival does one of the benchmark's jobs on Google's client or on bare RPCs. It is
// a program of its own, so that Beam's code is no part of its memory or its start.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// streamWindow is the connector's.
const streamWindow = 2 << 20

func main() {
	var r job.Rival
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &r) != nil {
		log.Fatal("the benchmark starts this program: go run ./benchmark")
	}
	if err := run(r); err != nil {
		log.Fatal(err)
	}
}

func run(r job.Rival) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	in, err1 := connect(r)
	out, err2 := connect(r)
	switch err := errors.Join(err1, err2); {
	case err != nil:
		return err
	case r.Bare:
		return relayBare(ctx, in, out)
	case r.OneConnection:
		return runByGoogle(ctx, in, in, r)
	default:
		return runByGoogle(ctx, in, out, r)
	}
}

func connect(r job.Rival) (*grpc.ClientConn, error) {
	security := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if r.TLS {
		security = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLS(nil)), grpc.WithPerRPCCredentials(bearer{})}
	}
	return grpc.NewClient("passthrough:///"+r.Address, append(security,
		grpc.WithStaticStreamWindowSize(streamWindow), grpc.WithStaticConnWindowSize(8*streamWindow),
		grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(20<<20)))...)
}

type bearer struct{}

func (bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + job.Token}, nil
}

func (bearer) RequireTransportSecurity() bool { return true }
