//go:build unix && !linux

package postgres

import "syscall"

// dieWithParent can be arranged on Linux only.
func dieWithParent(*syscall.SysProcAttr) {}
