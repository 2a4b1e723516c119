package postgres

import (
	"runtime"
	"syscall"
)

// dieWithParent ends the server even when a test panics or is killed. The
// kernel watches the thread that started it, so the caller keeps that thread.
func dieWithParent(attributes *syscall.SysProcAttr) {
	runtime.LockOSThread()
	attributes.Pdeathsig = stopSignal
}
