package main

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
)

// command returns what starts a contender.
func command(s scenario, c contender, built programs, address string, flink cluster) (*exec.Cmd, error) {
	switch {
	case !c.isOurs():
		return rivalCommand(s, c, built.rival, address)
	case s.Step != "", s.History != "":
		return self(role{s, address})
	}
	from, to := "--subscription="+job.InputSubscription, "--topic="+job.OutputTopic
	args := []string{"relay", from, to}
	switch {
	case s.Replay:
		// Its last file is standard input, which keeps it alive to be measured.
		args = []string{"replay", to, s.Dir, "/dev/stdin"}
	case s.FileBytes > 0:
		// The duration only ends the last file.
		args = []string{"archive", from, "--dir", s.Dir, "--file-bytes", strconv.Itoa(s.FileBytes), "--file-duration", "2s"}
	case s.Flink:
		args = append(args, "--runner", "flink", "--job-endpoint", flink.JobEndpoint, "--parallelism", "2")
	case s.Window > 0:
		args = []string{"count", from, to, "--window", s.Window.String(), "--key-attribute", job.KeyAttribute}
	case s.Ordered:
		args = append(args, "--ordered")
	}
	if n, fixed := fixedStreams[c]; fixed {
		args = append(args, "--streams", strconv.Itoa(n))
	}
	if s.TLS {
		args = append(args, "--endpoint", address, "--credentials-file", filepath.Join(s.Dir, accountFile))
	} else {
		args = append(args, "--emulator", address)
	}
	cmd := exec.Command(built.beampubsub, args...)
	cmd.Env = environment()
	return cmd, nil
}

func rivalCommand(s scenario, c contender, program, address string) (*exec.Cmd, error) {
	r := job.Rival{
		Address: address, TLS: s.TLS, Step: s.Step, Ordered: s.Ordered, Window: s.Window, Database: s.Database,
		Bare: c == bare, OneConnection: c == googleShared, Streams: fixedStreams[c],
	}
	if c == googleEager {
		r.BatchDelay = time.Millisecond
	}
	encoded, err := json.Marshal(r)
	cmd := exec.Command(program, string(encoded))
	cmd.Env = environment()
	return cmd, err
}

func self(r role) (*exec.Cmd, error) {
	path, err1 := os.Executable()
	encoded, err2 := json.Marshal(r)
	cmd := exec.Command(path)
	cmd.Env = append(environment(), roleVariable+"="+string(encoded))
	return cmd, errors.Join(err1, err2)
}

// environment leaves out what could send a client to another server, or change its defaults.
func environment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"PUBSUB_", "GOOGLE_", "BEAMPUBSUB_", "PG", "GOGC=", "GOMEMLIMIT="}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
}
