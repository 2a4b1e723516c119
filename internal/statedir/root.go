// Package statedir says where a job on Prism keeps its state, and keeps two
// processes from using the same. The state folder holds:
//
//	job-NAME-HASH/     for a set of subscriptions
//	  lock             held while the job runs
//	  subscriptions    that set, by which a seek finds the folder
//	  progress*        the progress record, which this package only ever deletes
//	hand-NAME-HASH/    for a subscription whose bad messages have a place to go
//	  lock             held while the process runs
//	  in-hand          the note of package inhand
//	topic-NAME-HASH/   for one program's read of a topic
//	  lock             held while the job runs
//	  subscription     the one through which the topic is read
//	  released         there if no run has left messages of it leased
package statedir

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// Variable names the state folder, unless an option does.
const Variable = "BEAMPUBSUB_STATE_DIR"

// errUnderTest keeps a test, a user's too, out of the home directory.
var errUnderTest = errors.New("a test has no state folder unless it names one")

// findRoot returns the state folder, which may not exist yet, and whether the user named it.
func findRoot(option string) (root string, named bool, err error) {
	switch root = cmp.Or(option, os.Getenv(Variable)); {
	case root != "":
		root, err = filepath.Abs(root)
		return root, true, err
	case testing.Testing():
		return "", false, errUnderTest
	}
	root, err = defaultRoot()
	return root, false, err
}

func defaultRoot() (string, error) {
	if systemd := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(systemd) > 0 && systemd[0] != "" {
		return filepath.Abs(systemd[0])
	}
	// XDG's specification says to ignore a relative path.
	if xdg := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(xdg) {
		return filepath.Join(xdg, "beampubsub"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "beampubsub"))
}
