package googleemulator

import (
	"os"
	"os/exec"
	"strconv"
)

const scriptName = "cloud-pubsub-emulator.bat"

func startGroup(cmd *exec.Cmd) error { return cmd.Start() }

func killGroup(leader *os.Process) {
	if exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(leader.Pid)).Run() != nil {
		_ = leader.Kill() // It fails only if it has gone.
	}
}
