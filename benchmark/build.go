package main

import (
	"context"
	"fmt"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// programs are the paths of the contenders' binaries.
type programs struct{ beampubsub, rival string }

// build builds a package of the checkout into dir, unless its binary is given.
func build(ctx context.Context, dir, pkg string, binary *string) error {
	if *binary != "" {
		return nil
	}
	*binary = filepath.Join(dir, path.Base(pkg))
	_, err := goCommand(ctx, "build", "-o", *binary, "github.com/beampubsub/beampubsub/"+pkg)
	return err
}

func goCommand(ctx context.Context, args ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s failed; run the benchmark inside a checkout: %w\n%s", args[0], err, &complaints)
	}
	return strings.TrimSpace(string(output)), nil
}
