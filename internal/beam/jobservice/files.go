package jobservice

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// filesForAJob is what a small job opens: both ends of each of the harness's
// connections, and its own clients.
const filesForAJob = 20

// checkFileLimit refuses to start with too few descriptors to spare. Beam would
// retry its connections without a word, or fail with no mention of the limit.
func checkFileLimit() error {
	for spare := range filesForAJob {
		file, err := os.Open(os.DevNull)
		if errors.Is(err, syscall.EMFILE) {
			return fmt.Errorf("the limit on open files leaves room for %d more, and a job needs %d: raise it with `ulimit -n 1024`", spare, filesForAJob)
		} else if err == nil {
			defer file.Close()
		}
	}
	return nil
}
