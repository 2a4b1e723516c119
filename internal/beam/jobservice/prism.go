package jobservice

import (
	"context"
	"fmt"
	"net"
	"sync"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/beampubsub/beampubsub/internal/logs"
)

// Prism returns the embedded job server, starting it on the first call. Prism offers no way to
// stop one, so all of a process's jobs share it.
func Prism() (*Server, error) { return startPrism() }

var startPrism = sync.OnceValues(func() (s *Server, err error) {
	defer func() {
		if r := recover(); r != nil { // how Prism reports that it cannot listen
			err = fmt.Errorf("starting the embedded runner: %v", r)
		}
	}()
	if err := checkFileLimit(); err != nil {
		return nil, err
	}
	quietBeam()

	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	jobs, err := prism.CreateJobServer(ctx, prism.Options{})
	if err != nil {
		return nil, fmt.Errorf("starting the embedded runner: %w", err)
	}
	// Only a call tells which port it took.
	var server peer.Peer
	if _, err := jobs.GetJobs(ctx, &jobpb.GetJobsRequest{}, grpc.Peer(&server)); err != nil {
		return nil, fmt.Errorf("starting the embedded runner: %w", err)
	}
	port := server.Addr.(*net.TCPAddr).Port
	if err := confineToLoopback(port); err != nil {
		logs.Warn("the embedded runner accepts jobs from other hosts, without authentication: block its port with a firewall",
			"port", port, "cause", err)
	}
	return &Server{endpoint: server.Addr.String(), jobs: jobs}, nil
})
