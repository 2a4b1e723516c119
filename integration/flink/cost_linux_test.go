package flink

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pipelines"
)

// TestCostOfExact logs the figures of docs/flink.md.
func TestCostOfExact(t *testing.T) {
	onlyIfLong(t)
	for _, exact := range []bool{false, true} {
		t.Run(fmt.Sprint("exact=", exact), func(t *testing.T) { measureCount(t, exact) })
	}
}

func measureCount(t *testing.T, exact bool) {
	const span = 30 * time.Second
	s := newScene(t)
	s.startPools(commandPool)
	count := s.command("count", "--job-name", fmt.Sprint("cost-", exact), fmt.Sprint("--exact=", exact),
		"--window", "10s", "--key-attribute", "key", "--checkpoint-interval", "5s", "--until-idle", "10s")
	s.awaitReaders()

	sent := s.publishSteadily(3000, span) // for Java's compiler
	for _, rate := range []int{1000, 3000} {
		java, pools := s.cpu()
		checkpoint, began := s.checkpointBytes(), time.Now()
		n := s.publishSteadily(rate, span)
		javaAfter, poolsAfter := s.cpu()
		sent += n
		t.Logf("%.0f messages a second: %v in the task managers and %v in the pools for each; the checkpoint grew by %.1f bytes for each, to %d",
			float64(n)/time.Since(began).Seconds(), (javaAfter-java)/time.Duration(n), (poolsAfter-pools)/time.Duration(n),
			float64(s.checkpointBytes()-checkpoint)/float64(n), s.checkpointBytes())
	}
	if each := s.checkpointBytes() / sent; exact && each > 32 {
		t.Errorf("the checkpoint has %d bytes for each ID of 16", each)
	}

	if result := count.Wait(patience); result.Status != 0 {
		t.Fatal(result)
	}
	var total int64
	for _, row := range rowsOf[pipelines.CountRow](s, "output") {
		total += row.Count
	}
	if total != int64(sent) {
		t.Errorf("counted %d messages, want %d", total, sent)
	}
}

// publishSteadily publishes messages of 256 bytes under 100 keys, and returns how many.
func (s *scene) publishSteadily(perSecond int, span time.Duration) (n int) {
	const interval = 20 * time.Millisecond
	batch := make([]connector.Message, perSecond/int(time.Second/interval))
	for tick, end := time.Tick(interval), time.Now().Add(span); time.Now().Before(end); <-tick {
		for i := range batch {
			batch[i] = connector.Message{Data: make([]byte, 256), Attributes: map[string]string{"key": strconv.Itoa(n % 100)}}
			n++
		}
		s.Publish("input", batch...)
	}
	return n
}

func (s *scene) checkpointBytes() int {
	return ask[struct {
		Latest struct {
			Completed struct {
				Size int `json:"state_size"`
			}
		}
	}](s.t, s.cluster, s.cluster.liveJobs(s.t)[0]+"/checkpoints").Latest.Completed.Size
}

func (s *scene) cpu() (taskManagers, pools time.Duration) {
	for i, p := range s.pools {
		taskManagers, pools = taskManagers+cpuOf(s.t, s.cluster.taskManager(i)), pools+cpuOf(s.t, p.PID())
	}
	return taskManagers, pools
}

// cpuOf returns a process's user and system time, which Linux counts in hundredths of a second.
func cpuOf(t *testing.T, pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		t.Fatal(err)
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	var user, system int64 // in ticks
	if _, err := fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system); err != nil {
		t.Fatal(err)
	}
	return time.Duration(user+system) * 10 * time.Millisecond
}
