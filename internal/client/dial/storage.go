package dial

import (
	"fmt"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
)

// StorageCredentials reads a credentials file as Open does, for use with Cloud Storage.
func StorageCredentials(path string) (*auth.Credentials, error) {
	found, err := readCredentials(path, &credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/devstorage.read_write"}})
	if err != nil {
		return nil, fmt.Errorf("credentials file %q: %w", path, err)
	}
	return found, nil
}
