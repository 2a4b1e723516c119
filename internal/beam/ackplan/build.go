package ackplan

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync"
)

// buildDigest identifies this executable. If its file cannot be read, the
// digest is random, so that it matches no other build.
var buildDigest = sync.OnceValue(func() string {
	named, _ := os.Executable()
	// /proc/self/exe is still the running program after an upgrade has replaced
	// the named file.
	for _, path := range []string{"/proc/self/exe", named} {
		if digest, err := digestOf(path); err == nil {
			return digest
		}
	}
	return "unreadable, " + rand.Text()
})

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil)), err
}
