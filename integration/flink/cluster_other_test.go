//go:build unix && !linux

package flink

import "syscall"

func endsWithTheTest() *syscall.SysProcAttr { return nil }
