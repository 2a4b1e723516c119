//go:build unix

package googleemulator

import (
	"os"
	"os/exec"
	"syscall"
)

const scriptName = "cloud-pubsub-emulator"

// startGroup starts cmd in a process group of its own. The calling goroutine
// must then wait for it.
func startGroup(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	return cmd.Start()
}

func killGroup(leader *os.Process) {
	_ = syscall.Kill(-leader.Pid, syscall.SIGKILL) // It fails only if they have all gone.
}
