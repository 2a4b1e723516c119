package emulator

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// The proxy is tested by the conformance suite in package pubsubtest.

func TestCloseEndsTheEmulator(t *testing.T) {
	e, err := Start()
	if errors.Is(err, ErrNotInstalled) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	listening := func() bool {
		conn, err := net.Dial("tcp", e.process.address)
		if err == nil {
			conn.Close()
		}
		return err == nil
	}
	before := listening()
	e.Close()
	if after := listening(); !before || after {
		t.Errorf("listening before Close: %v; after: %v", before, after)
	}
}

func TestFailedStartSaysWhy(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for the emulator is a shell script")
	}
	root := t.TempDir()
	t.Setenv("CLOUDSDK_ROOT_DIR", root)
	t.Setenv("JAVA_HOME", root)
	bin := filepath.Join(root, "platform", "pubsub-emulator", "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(bin, scriptName), []byte("#!/bin/sh\necho wrong Java >&2; exit 3\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if _, err := Start(); err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(err.Error(), "wrong Java") {
		t.Errorf("got %v", err)
	}
}
