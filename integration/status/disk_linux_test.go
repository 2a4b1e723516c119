package status

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/beampubsub/beampubsub/connector"
)

func TestAFullDiskUnderTheProgressRecord(t *testing.T) {
	s := newScene(t)
	must(t, os.Symlink("/dev/full", s.recordOfAStoppedJob()+".new"))
	s.start("windows", "").pageSays(`^The progress record cannot be written, .*: no space left on device`)
}

func TestAFullDiskUnderAnArchive(t *testing.T) {
	s, disk := newScene(t), t.TempDir()
	// The job gets a disk of 2 MiB, which only it can see.
	s.wrapper = []string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=2m none "$0" && exec "$@"`, disk}
	if output, err := exec.Command(s.wrapper[0], append(s.wrapper[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this test needs a user namespace to mount a small disk in: %v: %s", err, output)
	}
	s.start("archive", filepath.Join(disk, "orders")).warmUp(10)
	data := make([]byte, 3<<20)
	rand.Read(data) // So that it does not compress.
	s.Publish("orders", connector.Message{Data: data})
	s.pageSays(`^The job has failed \d times, .* The cause: cannot archive to .*no space left on device: make room on the disk$`)
}
