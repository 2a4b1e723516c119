//go:build unix

package flink

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/connector/source"
)

func TestArchiveAcksWithItsFilesAndNotWithCheckpoints(t *testing.T) {
	s, dir := newScene(t), t.TempDir()
	s.startPools(testPool)
	p, root := beam.NewPipelineWithRoot()
	archive.Write(root, dir, source.Read(root, s.Subscription("input"), source.Connect(s.Connection())), archive.As(archive.Lines), archive.FileDuration(10*time.Second))
	_, stop := s.run(p, s.flink())
	s.awaitReaders()

	// filed is asked after the acks are counted, so that it can only be ahead.
	filed := func() int {
		lines := map[string]bool{}
		paths, _ := filepath.Glob(filepath.Join(dir, "*", "*.txt"))
		for _, path := range paths {
			content, _ := os.ReadFile(path)
			for line := range strings.Lines(string(content)) {
				lines[line] = true
			}
		}
		return len(lines)
	}
	s.send(500, nil)
	s.await("the first files to be finished and acked", func() bool {
		acked := s.Stats("input").Acked
		if filed := filed(); acked > filed {
			t.Fatalf("%d messages are acked, and only %d are in finished files", acked, filed)
		}
		return acked == 500
	})

	s.send(500, nil)
	s.await("the next files to be begun", func() bool {
		return s.metric(s.pools[0], "beampubsub_archive_open_file_age_seconds")+s.metric(s.pools[1], "beampubsub_archive_open_file_age_seconds") > 0
	})
	if err := stop(); err != nil {
		t.Fatalf("%+v", err)
	}
	s.await("the stop to ack what it filed", func() bool { acked := s.Stats("input").Acked; return acked > 500 && acked == filed() })
}
