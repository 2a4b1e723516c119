package dial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc/status"

	"github.com/beampubsub/beampubsub/internal/message/bom"
)

// maxCredentialsBytes is far above any real file, and keeps a wrong path cheap.
const maxCredentialsBytes = 1 << 20

// Credentials reads the file at path, or with no path searches for the
// Application Default Credentials. The search can take seconds. scope is the
// last part of an OAuth scope of Google's, such as "pubsub".
func Credentials(path, scope string) (*auth.Credentials, error) {
	options := &credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/" + scope}}
	if path == "" {
		return credentials.DetectDefault(options)
	}
	found, err := readCredentials(path, options)
	if err != nil {
		return nil, fmt.Errorf("credentials file %q: %w", path, err)
	}
	return found, nil
}

func readCredentials(path string, options *credentials.DetectOptions) (*auth.Credentials, error) {
	content, err := bom.ReadFile(path, maxCredentialsBytes)
	if err != nil {
		return nil, err
	}
	var file struct {
		Type credentials.CredType `json:"type"`
	}
	// The parser's error is left out, since it can quote the secret.
	if err := json.Unmarshal(content, &file); err != nil || file.Type == "" {
		return nil, errors.New(`it is not JSON with a "type": give a service account key, or a file that gcloud wrote`)
	}
	return credentials.NewCredentialsFromJSON(file.Type, content, options)
}

// tokenTimeout ends a request for a token that hangs, so that another is made.
const tokenTimeout = 30 * time.Second

// sharedTokens lets each call give up on a token at its own deadline. The auth
// library fetches under a lock, so without this a stream, which has no
// deadline, would make every other call wait with it.
type sharedTokens struct {
	provider auth.TokenProvider
	fetching singleflight.Group
	latest   atomic.Pointer[auth.Token]
}

// Token implements [auth.TokenProvider].
func (t *sharedTokens) Token(ctx context.Context) (*auth.Token, error) {
	if token := t.latest.Load(); token.IsValid() {
		return token, nil
	}
	err := share(ctx, &t.fetching, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
		defer cancel()
		token, err := t.provider.Token(ctx)
		if err == nil {
			t.latest.Store(token)
		}
		return err
	})
	return t.latest.Load(), err
}

// share runs a step towards credentials, or joins the one that is running. If
// ctx ends first, the step goes on for the next caller.
func share(ctx context.Context, running *singleflight.Group, step func() error) error {
	select {
	case result := <-running.DoChan("", func() (any, error) { return nil, step() }):
		return result.Err
	case <-ctx.Done():
		return status.Error(status.FromContextError(ctx.Err()).Code(), "the credentials gave no token in time")
	}
}
