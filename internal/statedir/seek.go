package statedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/beampubsub/beampubsub/internal/logs"
)

// recordPrefix starts the names of the progress record's files.
const recordPrefix = "progress"

// sought has, for each subscription that this process has moved by a seek, the
// folders whose records it has reset since. A seek cannot know which state
// folder a later run will name, so that run resets its own.
var sought = struct {
	sync.Mutex
	reset map[string][]string
}{reset: map[string][]string{}}

// Sought resets the progress records of a subscription that has been moved, or they
// would take replayed messages for ones that were written. It resets those in the
// environment's state folder now, and any other when this process opens its job.
func Sought(s Subscription) error {
	sought.Lock()
	sought.reset[s.line()] = nil
	sought.Unlock()

	root, named, err := findRoot("")
	if err != nil && !named {
		return nil // No job could keep a record there either.
	}
	if err == nil {
		err = resetAll(root, s)
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the subscription was moved, but its progress record was not reset, so a job may skip what is replayed: %w: seek again as the job's user", err)
	if !named {
		logs.Warn(err.Error())
		return nil
	}
	return err
}

func resetAll(root string, s Subscription) error {
	entries, err := os.ReadDir(root)
	failures := []error{unlessAbsent(err)}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), jobPrefix) {
			failures = append(failures, resetIfItReads(filepath.Join(root, entry.Name()), s))
		}
	}
	return errors.Join(failures...)
}

func resetIfItReads(folder string, s Subscription) error {
	list, err := os.ReadFile(filepath.Join(folder, subscriptionsFile))
	if !slices.Contains(slices.Collect(strings.Lines(string(list))), s.line()) {
		return unlessAbsent(err)
	}
	lock, locked, err := tryLock(folder)
	if err != nil {
		return err
	}
	defer lock.Close()
	if !locked {
		logs.Warn("a job is running on the subscription that was moved, so its progress record is not reset, and it may skip what is replayed: stop the job, delete those windows' rows, seek again, and start it",
			"subscription", s.Name, "folder", folder)
		return nil
	}
	return resetIfSought(folder, []string{s.line()})
}

// resetIfSought deletes the record in a locked folder, once for each seek of one of its subscriptions.
func resetIfSought(folder string, lines []string) error {
	sought.Lock()
	defer sought.Unlock()
	for _, line := range lines {
		if done, moved := sought.reset[line]; moved && !slices.Contains(done, folder) {
			if err := deleteRecord(folder); err != nil {
				return err
			}
			sought.reset[line] = append(done, folder)
		}
	}
	return nil
}

func deleteRecord(folder string) error {
	defer syncFolder(folder)
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), recordPrefix) {
			err = errors.Join(err, os.Remove(filepath.Join(folder, entry.Name())))
		}
	}
	return err
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	return err
}
