package jobservice

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	jobpb "github.com/apache/beam/sdks/v2/go/pkg/beam/model/jobmanagement_v1"
	_ "github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism" // Links the two functions below.
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

// Prism's job server runs any command that a job names, for anyone, and Beam's
// API can only serve it on every interface. So it is made with Beam's private
// constructor, and served in memory.

// prismServer has the first fields of Prism's jobservices.Server.
type prismServer struct {
	listener net.Listener
	server   *grpc.Server

	mu   sync.RWMutex
	_    uint32
	jobs map[string]unsafe.Pointer
}

// forget drops a job that has ended, with its graph and metrics.
func (p *prismServer) forget(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.jobs, id)
}

//go:linkname newPrismServer github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism/internal/jobservices.NewServer
func newPrismServer(port int, run func(job unsafe.Pointer)) *prismServer

//go:linkname runPrismJob github.com/apache/beam/sdks/v2/go/pkg/beam/runners/prism/internal.RunPipeline
func runPrismJob(job unsafe.Pointer)

// memoryBuffer is what each direction of a connection to Prism can hold.
const memoryBuffer = 256 << 10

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

	// The constructor binds a port, on which nothing is ever accepted.
	prism := newPrismServer(0, runAndFree)
	if err := prism.listener.Close(); err != nil {
		return nil, fmt.Errorf("closing the embedded runner's port: %w", err)
	}
	s = &Server{endpoint: "embedded", memory: bufconn.Listen(memoryBuffer), prism: prism}
	go func() { _ = prism.server.Serve(s.memory) }() // It serves as long as the process lives.
	conn, err := connect(s.reach(context.Background()), s.endpoint)
	if err != nil {
		return nil, fmt.Errorf("starting the embedded runner: %w", err)
	}
	s.jobs = jobpb.NewJobServiceClient(conn)
	return s, nil
})

type memoryKey struct{}

// reach returns a context under which [connect] leads to the embedded server,
// whatever the endpoint. Prism still names the port that it no longer has.
func (s *Server) reach(ctx context.Context) context.Context {
	return context.WithValue(ctx, memoryKey{}, s.memory)
}

func dialerOf(ctx context.Context) grpc.DialOption {
	memory, ok := ctx.Value(memoryKey{}).(*bufconn.Listener)
	if !ok {
		return grpc.EmptyDialOption{}
	}
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return memory.DialContext(ctx) })
}

// filesForAJob is what a small job opens: both ends of each of the harness's
// connections, and its own clients.
const filesForAJob = 20

// checkFileLimit refuses to start with too few descriptors to spare. Beam would
// retry its connections without a word, or fail with no mention of the limit.
func checkFileLimit() error {
	for spare := range filesForAJob {
		file, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			return fmt.Errorf("the limit on open files leaves room for %d more, and a job needs %d: raise it with `ulimit -n 1024`", spare, filesForAJob)
		} else if err == nil {
			defer file.Close()
		}
	}
	return nil
}
