//go:build unix && !linux

package googleemulator

import "syscall"

// dieWithParent can be arranged on Linux only.
func dieWithParent(*syscall.SysProcAttr) {}
