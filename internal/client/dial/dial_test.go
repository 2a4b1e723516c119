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
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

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

func TestTheProductionPathHasTLSATokenAndTheRoutingHeader(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets a test name the system's root certificates")
	}
	tokens := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"access_token":"granted","token_type":"Bearer","expires_in":3600}`)
	}))
	defer tokens.Close()
	t.Setenv("SSL_CERT_FILE", write(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tokens.Certificate().Raw})))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: tokens.TLS.Certificates})))
	pubsubpb.RegisterPublisherServer(server, headerEcho{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(must(rsa.GenerateKey(rand.Reader, 2048))))})
	account := must(json.Marshal(map[string]string{"type": "service_account", "client_email": "test@example.com", "private_key": string(key), "token_uri": tokens.URL}))
	// With this set, the default credentials are found without asking a metadata server.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", write(t, account))
	for name, file := range map[string]string{"default credentials": "", "a file saved with a BOM": write(t, append([]byte("\uFEFF"), account...))} {
		conn := must(Open(connector.Connection{Endpoint: listener.Addr().String(), CredentialsFile: file}))
		reply, err := pubsubpb.NewPublisherClient(conn).Publish(Routed(t.Context(), "topic", "projects/p/topics/t"), &pubsubpb.PublishRequest{})
		if got := strings.Join(reply.GetMessageIds(), "; "); got != "Bearer granted; topic=projects%2Fp%2Ftopics%2Ft" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
		conn.Close()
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
