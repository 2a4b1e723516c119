package broker

import (
	"context"
	"net"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // The service accepts gzip.
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
)

// MaxFrameBytes is the service's limit on one gRPC message, either way.
const MaxFrameBytes = 20 << 20

// Backend does the work of a Pub/Sub service, on encoded protobuf messages.
type Backend interface {
	// Call serves a unary method. It may keep request.
	Call(ctx context.Context, method Method, request []byte) ([]byte, error)
	// StreamingPull serves a stream whose first request has been read, until the
	// client half-closes it or ctx ends.
	StreamingPull(ctx context.Context, first []byte, stream Stream) error
	// Stats describes a subscription, by its full name.
	Stats(subscription string) Stats
	// ExpireLeases ends the leases of the subscriptions that match, now.
	ExpireLeases(match func(subscription string) bool)
	// Close releases the backend, once no call over gRPC is running.
	Close()
}

// Front serves a Backend over gRPC and REST, and injects faults between the two.
type Front struct {
	backend Backend
	server  *grpc.Server
	rest    *http.Server
	network network
	serving sync.WaitGroup
	closing sync.Once

	inProcess func() *bufconn.Listener

	mu      sync.Mutex
	rules   []*rule
	calls   map[Method]int
	streams map[*openStream]struct{}
}

type openStream struct {
	subscription string
	end          context.CancelCauseFunc
}

// NewFront returns a front that is not yet listening. It owns backend.
func NewFront(backend Backend) *Front {
	f := &Front{backend: backend, calls: map[Method]int{}, streams: map[*openStream]struct{}{}}
	f.server = grpc.NewServer(
		grpc.ForceServerCodecV2(FrameCodec{}),
		grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return f.handle(s) }),
		grpc.MaxRecvMsgSize(MaxFrameBytes),
		grpc.MaxSendMsgSize(MaxFrameBytes),
		grpc.StaticStreamWindowSize(4<<20),
		grpc.StaticConnWindowSize(16<<20),
		grpc.ReadBufferSize(256<<10),
		grpc.WriteBufferSize(256<<10),
		grpc.WaitForHandlers(true),
	)
	// Few tests use REST, so its routes are built on demand.
	rest := sync.OnceValue(func() http.Handler { return restHandler(f.server) })
	f.rest = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { rest().ServeHTTP(w, r) })}
	f.inProcess = sync.OnceValue(func() *bufconn.Listener {
		l := bufconn.Listen(1 << 20)
		f.Serve(l)
		return l
	})
	return f
}

// Serve serves l in the background until Close, which closes it.
func (f *Front) Serve(l net.Listener) {
	grpcConns, restConns := f.split(l)
	// They fail only with the listener, which clients then find out.
	f.serving.Go(func() { _ = f.server.Serve(grpcConns) })
	f.serving.Go(func() { _ = f.rest.Serve(restConns) })
}

// DialOption connects a client in memory, whatever address it dials. The
// address should be an IP literal, so that nothing is looked up.
func (f *Front) DialOption() grpc.DialOption {
	l := f.inProcess()
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return l.DialContext(ctx)
	})
}

// Close ends every call and connection, whatever faults are in force, and then
// closes the backend.
func (f *Front) Close() {
	f.closing.Do(func() {
		f.network.close()
		f.server.Stop()
		f.rest.Close()
		f.serving.Wait()
		f.backend.Close()
	})
}

// Backend returns what the front serves.
func (f *Front) Backend() Backend { return f.backend }

// Stats describes a subscription, by its full name. It is zero if there is none.
func (f *Front) Stats(subscription string) Stats { return f.backend.Stats(subscription) }

// ExpireLeases ends every lease of a subscription, or of all if it is "", as if
// its deadline had passed.
func (f *Front) ExpireLeases(subscription string) {
	f.backend.ExpireLeases(func(name string) bool { return names(subscription, name) })
}

// Calls counts the calls of method that have arrived from clients, served or not.
func (f *Front) Calls(method Method) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls[method]
}

func (f *Front) handle(s grpc.ServerStream) error {
	name, _ := grpc.MethodFromServerStream(s)
	method, stream := Method(name), Stream{s}
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	resource := resourceOf(request)
	rules := f.admit(method, resource, request)
	if method == StreamingPull {
		return f.handleStream(resource, rules, request, stream)
	}
	if err := rules.before(s.Context()); err != nil {
		return err
	}
	response, err := f.backend.Call(s.Context(), method, request)
	if err != nil {
		return err
	}
	if err := rules.after(s.Context()); err != nil {
		return err
	}
	return stream.Send(response)
}

func (f *Front) handleStream(subscription string, rules rules, first []byte, stream Stream) error {
	ctx, end := context.WithCancelCause(stream.inner.Context())
	defer end(nil)
	open := &openStream{subscription, end}
	f.mu.Lock()
	f.streams[open] = struct{}{}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.streams, open)
	}()

	err := rules.before(ctx)
	if err == nil {
		err = rules.after(ctx)
	}
	if err == nil {
		err = f.backend.StreamingPull(ctx, first, stream)
	}
	if ended, ok := context.Cause(ctx).(streamEnded); ok { //nolint:errorlint // A cause is never wrapped.
		return status.Error(codes.Code(ended), ended.Error())
	}
	return err
}

type streamEnded codes.Code

func (streamEnded) Error() string { return "injected fault: the stream was ended" }

// EndStreams ends the open streams of a subscription, or of all if it is "",
// with code; codes.OK reaches the client as EOF. Their messages stay leased.
func (f *Front) EndStreams(subscription string, code codes.Code) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for s := range f.streams {
		if names(subscription, s.subscription) {
			s.end(streamEnded(code))
		}
	}
}

// listening maps the address of each Listen to its front, until it is closed.
var listening sync.Map

// Listen serves on a TCP address, whose port may be 0, and returns the address
// that it got.
func (f *Front) Listen(address string) (string, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	address = l.Addr().String()
	listening.Store(address, f)
	f.Serve(unlisting{l, f})
	return address, nil
}

type unlisting struct {
	net.Listener
	front *Front
}

func (l unlisting) Close() error {
	listening.CompareAndDelete(l.Addr().String(), l.front)
	return l.Listener.Close()
}

// FrontAt returns the front that listens on address in this process, or nil. It
// lets this module's tests reach what package pubsubtest does not export.
func FrontAt(address string) *Front {
	value, _ := listening.Load(address)
	f, _ := value.(*Front)
	return f
}

// At is [FrontAt] for the in-memory broker. It is nil for any other backend.
func At(address string) *Broker {
	f := FrontAt(address)
	if f == nil {
		return nil
	}
	m, _ := f.backend.(memory)
	return m.Broker
}
