//go:build !linux

package main

import "errors"

var errNeedsLinux = errors.New("it reads CPU time and memory from Linux: run it there, or in a container")

func usageOf(int) (usage, error)        { return usage{}, errNeedsLinux }
func watchHost() (func() string, error) { return nil, errNeedsLinux }
