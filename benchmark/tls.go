package main

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// In a scenario with TLS, the broker leaves these files in the scenario's folder.
const (
	rootsFile   = "roots.pem"
	accountFile = "account.json"
)

// listenWithTLS also starts a token endpoint, and makes up an account that leads to it.
func (s *server) listenWithTLS() (address string, err error) {
	tokens := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":3600}`, job.Token)
	}))
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return "", err
	}
	account, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "benchmark@example.com", "token_uri": tokens.URL,
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	roots := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tokens.Certificate().Raw})
	if err := errors.Join(err, os.WriteFile(filepath.Join(s.Dir, accountFile), account, 0o600), os.WriteFile(filepath.Join(s.Dir, rootsFile), roots, 0o600)); err != nil {
		return "", err
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: tokens.TLS.Certificates, NextProtos: []string{"h2"}})
	if err != nil {
		return "", err
	}
	s.Serve(listener)
	return listener.Addr().String(), nil
}
