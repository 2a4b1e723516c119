package dial

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/api/option"
)

// maxCredentialsBytes is far above any real file, and keeps a wrong path cheap.
const maxCredentialsBytes = 1 << 20

func credentialsFrom(path string) (option.ClientOption, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// Windows tools save JSON with a byte order mark, or as UTF-16.
	text := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	content, err := io.ReadAll(io.LimitReader(text, maxCredentialsBytes))
	if err != nil {
		return nil, err
	}
	var file struct {
		Type option.CredentialsType `json:"type"`
	}
	// The parser's error is left out, since it can quote the secret.
	if err := json.Unmarshal(content, &file); err != nil || file.Type == "" {
		return nil, errors.New(`it is not JSON with a "type": give a service account key, or a file that gcloud wrote`)
	}
	return option.WithAuthCredentialsJSON(file.Type, content), nil
}
