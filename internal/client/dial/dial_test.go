package dial

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/errs"
)

// headerEcho answers a publish with the headers that it came with.
type headerEcho struct {
	pubsubpb.UnimplementedPublisherServer
}

func (headerEcho) Publish(ctx context.Context, _ *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	return &pubsubpb.PublishResponse{MessageIds: append(md["authorization"], md["x-goog-request-params"]...)}, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// service starts a TLS server, and a token endpoint that waits for granted. It
// returns the server's address, and a key that leads to the token endpoint.
func service(t *testing.T, granted <-chan struct{}) (endpoint string, account []byte) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets a test name the system's root certificates")
	}
	tokens := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-granted:
		case <-t.Context().Done():
		}
		fmt.Fprint(w, `{"access_token":"granted","token_type":"Bearer","expires_in":3600}`)
	}))
	t.Cleanup(tokens.Close)
	t.Setenv("SSL_CERT_FILE", write(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tokens.Certificate().Raw})))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: tokens.TLS.Certificates})))
	pubsubpb.RegisterPublisherServer(server, headerEcho{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(must(rsa.GenerateKey(rand.Reader, 2048))))})
	account = must(json.Marshal(map[string]string{"type": "service_account", "client_email": "test@example.com", "private_key": string(key), "token_uri": tokens.URL}))
	// With this set, the default credentials are found without asking a metadata server.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", write(t, account))
	return listener.Addr().String(), account
}

func atOnce() <-chan struct{} {
	granted := make(chan struct{})
	close(granted)
	return granted
}

func publish(ctx context.Context, conn *Conn) (headers string, err error) {
	reply, err := pubsubpb.NewPublisherClient(conn).Publish(Routed(ctx, "topic", "projects/p/topics/t"), &pubsubpb.PublishRequest{})
	return strings.Join(reply.GetMessageIds(), "; "), err
}

func TestTheProductionPathHasTLSATokenAndTheRoutingHeader(t *testing.T) {
	endpoint, account := service(t, atOnce())
	for name, file := range map[string]string{"default credentials": "", "a file saved with a BOM": write(t, append([]byte("\uFEFF"), account...))} {
		conn := must(Open(connector.Connection{Endpoint: endpoint, CredentialsFile: file}))
		if got, err := publish(t.Context(), conn); got != "Bearer granted; topic=projects%2Fp%2Ftopics%2Ft" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
		conn.Close()
	}
}

func TestDefaultCredentialsMayComeLate(t *testing.T) {
	endpoint, account := service(t, atOnce())
	path := filepath.Join(t.TempDir(), "late.json")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
	conn := must(Open(connector.Connection{Endpoint: endpoint}))
	defer conn.Close()
	if _, err := publish(t.Context(), conn); status.Code(err) != codes.Unauthenticated || !strings.Contains(err.Error(), "late.json") {
		t.Errorf("without credentials: %v", err)
	}
	if err := os.WriteFile(path, account, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := publish(t.Context(), conn); err != nil {
		t.Errorf("with them: %v", err)
	}
}

func TestCallsKeepTheirDeadlinesWhileATokenHangs(t *testing.T) {
	granted := make(chan struct{})
	endpoint, _ := service(t, granted)
	conn := must(Open(connector.Connection{Endpoint: endpoint}))
	defer conn.Close()
	patient := make(chan error)
	go func() {
		_, err := publish(t.Context(), conn)
		patient <- err
	}()
	// The first call's deadline can pass before it asks for a token.
	for range 3 {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		began := time.Now()
		if _, err := publish(ctx, conn); status.Code(err) != codes.DeadlineExceeded || time.Since(began) > tokenTimeout/2 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
		cancel()
	}
	close(granted)
	if err := <-patient; err != nil {
		t.Errorf("the call without a deadline: %v", err)
	}
}

type longRefusal struct {
	pubsubpb.UnimplementedPublisherServer
}

func (longRefusal) Publish(context.Context, *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	return nil, status.Error(codes.InvalidArgument, strings.Repeat("x", 500_000))
}

func TestALongErrorArrivesUnderTheSmallDefaultThatGRPCPlans(t *testing.T) {
	// gRPC reads this as the process starts.
	if setting := "GRPC_GO_EXPERIMENTAL_ENABLE_8KB_DEFAULT_HEADER_LIST_SIZE"; os.Getenv(setting) == "" {
		t.Setenv(setting, "true")
		if output, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, output)
		}
		return
	}
	listener, server := must(net.Listen("tcp", "127.0.0.1:0")), grpc.NewServer()
	pubsubpb.RegisterPublisherServer(server, longRefusal{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn := must(Open(connector.Connection{Emulator: listener.Addr().String()}))
	defer conn.Close()
	if _, err := publish(t.Context(), conn); status.Code(err) != codes.InvalidArgument {
		t.Errorf("got %.200v", err)
	}
}

func TestABadCredentialsFileIsNamedAndNotQuoted(t *testing.T) {
	for _, path := range []string{write(t, []byte("secret")), filepath.Join(t.TempDir(), "absent")} {
		_, err := Open(connector.Connection{Endpoint: "127.0.0.1:1", CredentialsFile: path})
		if !errs.IsPermanent(err) || !strings.Contains(err.Error(), filepath.Base(path)) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v", err)
		}
	}
}

func TestResolve(t *testing.T) {
	t.Setenv("PUBSUB_EMULATOR_HOST", "localhost:8085")
	for given, want := range map[connector.Connection]string{
		{}:                                  "{localhost:8085  }",
		{Endpoint: "regional.example"}:      "{ regional.example:443 }",
		{CredentialsFile: "key"}:            "{  key}",
		{Emulator: "http://localhost:8085"}: "write HOST:PORT",
		{Emulator: "localhost"}:             "write HOST:PORT",
		{Emulator: "a:1", Endpoint: "b:1"}:  "one or the other",
	} {
		if got := fmt.Sprint(Resolve(given)); !strings.Contains(got, want) {
			t.Errorf("%+v gave %s, want %s", given, got, want)
		}
	}
}
