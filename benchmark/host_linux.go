package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usageOf takes the peak from /proc, since the maxrss that wait returns starts
// from that of the parent.
func usageOf(pid int) (u usage, err error) {
	var cpu unix.Timespec
	clock := int32(^pid<<3 | 2) // As clock_getcpuclockid(3) makes it.
	if err := unix.ClockGettime(clock, &cpu); err != nil {
		return u, fmt.Errorf("the CPU time of process %d: %w", pid, err)
	}
	status := fmt.Sprintf("/proc/%d/status", pid)
	if _, err := fmt.Sscanf(procField(status, "VmHWM")+procField(status, "RssFile"), "%d kB%d kB", &u.peakBytes, &u.codeBytes); err != nil {
		return u, fmt.Errorf("the memory of process %d: %w", pid, err)
	}
	return usage{time.Duration(cpu.Nano()), u.peakBytes << 10, u.codeBytes << 10}, nil
}

func describeHost() (string, error) {
	load, err := os.ReadFile("/proc/loadavg")
	lastMinute, _, _ := strings.Cut(string(load), " ")
	return fmt.Sprintf("%d cores of %s, Linux, %s; load average %s at the start",
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), runtime.Version(), lastMinute), err
}

func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "unknown"
}
