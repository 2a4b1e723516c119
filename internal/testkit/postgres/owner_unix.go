//go:build unix

package postgres

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// standIn runs the server for root, which PostgreSQL refuses.
const standIn = "nobody"

// owner is the user that runs the server. The zero value is this process's.
type owner struct{ credential *syscall.Credential }

// handOver chooses the owner, and gives it the paths.
func handOver(paths ...string) (owner, error) {
	if os.Geteuid() != 0 {
		return owner{}, nil
	}
	u, err := user.Lookup(standIn)
	if err != nil {
		return owner{}, fmt.Errorf("PostgreSQL does not run as root: %w", err)
	}
	uid, err1 := strconv.Atoi(u.Uid)
	gid, err2 := strconv.Atoi(u.Gid)
	if err := errors.Join(err1, err2); err != nil {
		return owner{}, err
	}
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return owner{}, err
		}
	}
	return owner{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, nil
}

// start starts cmd as the owner. The calling goroutine must then wait for it.
func (o owner) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: o.credential}
	dieWithParent(cmd.SysProcAttr)
	return cmd.Start()
}

func (o owner) String() string {
	if o.credential == nil {
		return "this user"
	}
	return "the user " + standIn + ", who must be able to reach both"
}
