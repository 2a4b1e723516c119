package postgres

import "os/exec"

// owner is the user that runs the server, which on Windows is always this process's.
type owner struct{}

func handOver(...string) (owner, error) { return owner{}, nil }

func (owner) start(cmd *exec.Cmd) error { return cmd.Start() }

func (owner) String() string { return "this user" }
