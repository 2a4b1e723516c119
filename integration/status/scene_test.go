package status

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/status"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// secret is in every ordinary payload, and must be on no page.
const secret = "card-4111"

// A scene is a broker, and the latest process that runs a job against it.
type scene struct {
	*pubsubtest.Kit
	t       *testing.T
	process *testbinary.Process
	url     string
	// wrapper, if set, is the command that runs a job's program.
	wrapper []string
}

func newScene(t *testing.T) *scene {
	t.Parallel()
	s := &scene{t: t, Kit: pubsubtest.New(t, pubsubtest.Topic("orders", "orders"), pubsubtest.Topic("totals", "totals"), pubsubtest.Topic("dead", "dead"))}
	s.Timeout = time.Minute // Whoever is on call is promised the cause within that.
	return s
}

func (s *scene) start(job, argument string) *scene {
	line := slices.Concat(s.wrapper, os.Args[:1])
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append(os.Environ(), jobVariable+"="+job, argumentVariable+"="+argument, "PUBSUB_EMULATOR_HOST="+s.Addr(), "BEAMPUBSUB_METRICS_ADDR=127.0.0.1:0")
	s.process = testbinary.StartCommand(s.t, cmd)
	s.url = s.process.AwaitStderr(`status=(http://\S+/)`)[1]
	return s
}

// order publishes n orders of two stores, whose event times are so far behind the clock.
func (s *scene) order(n int, behind time.Duration) {
	var messages []connector.Message
	for i := range n {
		messages = append(messages, connector.Message{
			Data:       []byte(secret),
			Attributes: map[string]string{"store": fmt.Sprint(secret, i%2), "at": time.Now().Add(-behind).Format(time.RFC3339Nano)},
		})
	}
	s.Publish("orders", messages...)
}

// warmUp returns once the job has dealt with n orders, and says that it has no problem.
func (s *scene) warmUp(n int) {
	s.t.Helper()
	s.order(n, 0)
	s.AwaitAcked("orders")
	if problems := s.status().Problems; len(problems) > 0 {
		s.t.Fatalf("a healthy job has problems: %+v", problems)
	}
}

func (s *scene) get(path string) string {
	s.t.Helper()
	response, err := (&http.Client{Timeout: 10 * time.Second}).Get(s.url + path)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || strings.Contains(string(body), secret) {
		s.t.Fatalf("/%s: %s, %v, or a payload:\n%s", path, response.Status, err, body)
	}
	return string(body)
}

func (s *scene) status() (r status.Report) {
	s.t.Helper()
	if err := json.Unmarshal([]byte(s.get("status")), &r); err != nil {
		s.t.Fatal(err)
	}
	return r
}

// await waits until what look returns matches a pattern.
func (s *scene) await(pattern string, look func() string) {
	s.t.Helper()
	var last string
	defer func() {
		if s.t.Failed() {
			s.t.Logf("it was last:\n%s", last)
		}
	}()
	wanted, pace := regexp.MustCompile(pattern), time.Tick(100*time.Millisecond)
	s.Eventually(pattern, func() bool {
		<-pace // Each request costs the job some CPU.
		last = look()
		return wanted.MatchString(last)
	})
}

var firstSentence = regexp.MustCompile(`<p class="what">(.*)</p>`)

func (s *scene) firstProblem() string {
	return html.UnescapeString(firstSentence.FindStringSubmatch(s.get(""))[1])
}

// pageSays waits until the page's first problem matches a pattern, and returns /status as it is then.
func (s *scene) pageSays(pattern string) status.Report {
	s.t.Helper()
	s.await(pattern, s.firstProblem)
	return s.status()
}

// graph has a line for each step, with its inputs and counts.
func (s *scene) graph() string {
	var lines []string
	for _, step := range s.status().Steps {
		count := func(n *int64) string {
			if n == nil {
				return "-"
			}
			return fmt.Sprint(*n)
		}
		lines = append(lines, fmt.Sprint(step.Name, " ", step.Inputs, " ", count(step.In), " ", count(step.Out)))
	}
	return strings.Join(lines, "\n")
}

func holdOf(r status.Report, reason string) (h status.Hold) {
	for _, read := range r.Reads {
		if i := slices.IndexFunc(read.Unacked.Holds, func(h status.Hold) bool { return h.Reason == reason }); i >= 0 {
			h = read.Unacked.Holds[i]
		}
	}
	return h
}
