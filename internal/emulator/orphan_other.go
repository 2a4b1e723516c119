//go:build unix && !linux

package emulator

import "syscall"

// dieWithParent can be arranged on Linux only.
func dieWithParent(*syscall.SysProcAttr) {}
