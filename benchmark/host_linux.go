package main

import (
	"errors"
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

// watchHost returns a function that describes the machine, and how much of it
// other work has taken in between.
func watchHost() (describe func() string, err error) {
	began := time.Now()
	before, err := foreignCPU()
	return func() string {
		after, _ := foreignCPU()
		share := max(0, after-before).Seconds() / time.Since(began).Seconds() / float64(runtime.NumCPU())
		return fmt.Sprintf("%d cores of %s, Linux, %s; other work took %.0f%% of it",
			runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), runtime.Version(), 100*share)
	}, err
}

// foreignCPU is the machine's CPU time, with what a hypervisor took, less that of
// the children that have ended.
func foreignCPU() (time.Duration, error) {
	const tick = 10 * time.Millisecond
	var user, nice, system, stolen, unused int64
	var children unix.Rusage
	stat, err := os.ReadFile("/proc/stat")
	if err == nil {
		_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &unused, &unused, &unused, &unused, &stolen)
	}
	err = errors.Join(err, unix.Getrusage(unix.RUSAGE_CHILDREN, &children))
	return time.Duration(user+nice+system+stolen)*tick - time.Duration(children.Utime.Nano()+children.Stime.Nano()), err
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
