package main

import (
	"flag"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for a process, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "8")
	os.Exit(m.Run())
}

// soon bounds the waits whose length no test is about.
const soon = time.Minute

// world is a broker with the topics "src", "dst" and "dead", each with a
// subscription of its name and "-sub".
type world struct {
	*pubsubtest.Kit
	t *testing.T
}

func newWorld(t *testing.T, source ...pubsubtest.SubscriptionOption) world {
	t.Parallel()
	return world{pubsubtest.New(t,
		pubsubtest.Subscription("src", "src-sub", source...), pubsubtest.Topic("dst", "dst-sub"), pubsubtest.Topic("dead", "dead-sub")), t}
}

// args splits a command line, and points it at the broker.
func (w world) args(line string) []string {
	return append(strings.Fields(line), "--emulator", w.Addr(), "--project", pubsubtest.Project)
}

func (w world) start(line string) *testbinary.Process {
	w.t.Helper()
	return testbinary.Start(w.t, w.args(line)...)
}

// run runs a command line to its end, which must have the given status.
func (w world) run(status int, line, stdin string) testbinary.Result {
	w.t.Helper()
	return expect(w.t, testbinary.Run(w.t, stdin, w.args(line)...), status)
}

func expect(t *testing.T, r testbinary.Result, status int, inStderr ...string) testbinary.Result {
	t.Helper()
	if r.Status != status {
		t.Fatalf("want exit status %d, got %v", status, r)
	}
	for _, want := range inStderr {
		if !strings.Contains(r.Stderr, want) {
			t.Errorf("want %q in standard error, got %v", want, r)
		}
	}
	return r
}

func numbered(n int) []connector.Message {
	messages := make([]connector.Message, n)
	for i := range messages {
		messages[i] = connector.Message{Data: []byte(strconv.Itoa(i)), Attributes: map[string]string{"n": strconv.Itoa(i)}}
	}
	return messages
}

// expectSame compares what a publisher sets, in any order.
func expectSame(t *testing.T, got, want []connector.Message) {
	t.Helper()
	describe := func(messages []connector.Message) (lines []string) {
		for _, m := range messages {
			lines = append(lines, fmt.Sprintf("%q %q %q", m.Data, m.Attributes, m.OrderingKey))
		}
		slices.Sort(lines)
		return lines
	}
	if diff := cmp.Diff(describe(want), describe(got), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("got %d messages, want %d (-want +got):\n%.2000s", len(got), len(want), diff)
	}
}

func expectKeysInOrder(t *testing.T, messages []connector.Message) {
	t.Helper()
	last := map[string]int{}
	for _, m := range messages {
		n, _ := strconv.Atoi(string(m.Data))
		if n < last[m.OrderingKey] {
			t.Fatalf("key %q has %d after %d", m.OrderingKey, n, last[m.OrderingKey])
		}
		last[m.OrderingKey] = n
	}
}

func TestWrongUsageExitsWith2AndNamesTheFix(t *testing.T) {
	w := newWorld(t)
	for line, want := range map[string]string{
		"relay":                               "relay needs --subscription and --topic",
		relay + "extra":                       `"extra"`,
		relay + "--nope":                      "unknown flag",
		relay + "--until-idle 5":              "with its unit",
		relay + "--shutdown-timeout 0s":       "above zero",
		relay + "--shutdown-timeout 2562047h": "the limit is 87600h",
		relay + "--max-outstanding-messages 9223372036854775807": "the limit is",
		relay + "--memory-budget 7EiB":                           "the limit is",
		relay + "--log-format xml":                               "want text or json",
		"publish --topic dst --encoding klingon":                 "windows-1252",
		"publish --topic dst --rate NaN":                         "messages a second",
		relay + "--restarts -2":                                  "-1 or more",
		relay + "--batch-bytes 11MB":                             "the limit is 10000000",
		relay + "--metrics-addr 9464":                            "write HOST:PORT",
		relay + "--runner spark":                                 "want prism or flink",
		relay + "--runner flink":                                 "needs --job-endpoint",
		relay + "--parallelism 2":                                "--parallelism needs --runner flink",
		relay + "--dead-letter-topic dst":                        "--dead-letter-topic: ",
		relay + "--endpoint 127.0.0.1:1":                         "one or the other",
		"relay --subscription src-sub --topic a":                 "3 to 255",
		"count --subscription src-sub --topic ab":                "count needs --window",
		"count --subscription src-sub --topic dst --window 2h":   "raise --max-lease",
		"publish --topic dst --format csv":                       "lines or jsonl",
		"publish --topic dst a b":                                "at most 1",
		"tail --subscription src-sub --max 0":                    "needs --ack",
		"tail --subscription projects/p/topics/src":              "is not a subscription name",
		"redrive": "redrive needs --subscription",
	} {
		if r := expect(t, testbinary.Run(t, "", w.args(line)...), exitUsage, want, "--help"); r.Stdout != "" || strings.Contains(r.Stderr, "source.") || strings.Contains(r.Stderr, "sink.") {
			t.Errorf("%s: %v", line, r)
		}
	}
	for line, want := range map[string]string{
		"":                     "a command is needed",
		"rely":                 "Did you mean",
		"help rely":            "Did you mean",
		"worker":               "needs --listen",
		"emulator --create a:": "TOPIC:SUBSCRIPTION",
		"tail --subscription src-sub --emulator " + w.Addr(): "--project",
	} {
		expect(t, testbinary.Run(t, "", strings.Fields(line)...), exitUsage, want)
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"demo", "relay", "count", "publish", "tail", "redrive", "flink", "worker", "emulator", "completion"} {
		r := expect(t, testbinary.Run(t, "", name, "--help"), exitClean)
		if _, example, _ := strings.Cut(r.Stdout, "Examples:"); !strings.Contains(example, "beampubsub "+name) {
			t.Errorf("%s: %v", name, r)
		}
	}
	for line, want := range map[string]string{"--version": "Beam v2.", "completion bash": "__start_beampubsub", "__complete tail --format=": "jsonl"} {
		if r := testbinary.Run(t, "", strings.Fields(line)...); r.Status != exitClean || !strings.Contains(r.Stdout, want) {
			t.Errorf("%s: want %q, got %v", line, want, r)
		}
	}
}

func TestEveryFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, cmd := range new(app).root().Commands() {
		for _, word := range strings.Fields(cmd.Flags().FlagUsages() + cmd.InheritedFlags().FlagUsages()) {
			if name := strings.TrimRight(word, ");,:"); strings.HasPrefix(name, "--") && !strings.Contains(string(page), "`"+name) {
				t.Errorf("docs/cli.md lacks %s of %s", name, cmd.Name())
			}
		}
	}
}

func TestWrongNamesGiveAShortErrorAndLoseNothing(t *testing.T) {
	w := newWorld(t)
	w.Publish("src", numbered(5)...)
	for _, line := range []string{
		"relay --subscription nope --topic dst",
		"relay --subscription src-sub --topic nope",
		"count --subscription src-sub --topic nope --window 1s",
		"publish --topic nope",
		"tail --subscription nope",
		"redrive --subscription nope",
		"redrive --subscription src-sub --topic nope",
	} {
		r := expect(t, w.start(line).Wait(10*time.Second), exitFailed, "/nope does not exist")
		if strings.Count(r.Stderr, "\n") > 4 || strings.Contains(r.Stderr, "DoFn") {
			t.Errorf("%s: the error is not short: %v", line, r)
		}
	}
	expect(t, w.start("relay --subscription nope --topic dst --verbose").Wait(soon), exitFailed, "DoFn")
	expectSame(t, w.Drain("src-sub"), numbered(5))
}

func TestEndpointThatNeverAnswersIsNamedWithin10Seconds(t *testing.T) {
	w := newWorld(t)
	w.Silence()
	var running []*testbinary.Process
	for _, line := range []string{"relay --subscription src-sub --topic dst --until-idle 1s", "publish --topic dst", "tail --subscription src-sub", "redrive --subscription src-sub --until-idle 1s"} {
		running = append(running, w.start(line))
	}
	deadline := time.Now().Add(10 * time.Second)
	for _, p := range running {
		expect(t, p.Wait(time.Until(deadline)), exitFailed, w.Addr()+" does not answer")
	}
}

func TestDemoTellsItsStory(t *testing.T) {
	t.Parallel()
	r := expect(t, testbinary.Start(t, "demo").Wait(2*time.Minute), exitClean)
	story := r.Stdout
	for _, next := range []string{"Watch it at http://127.0.0.1:", "Orders flow", "abandoned_total 0", "The broker hangs", "Pub/Sub does not answer", "overruns its budget", "restarts", "shutdowns_abandoned_total 1", "Lost: 0. Altered: 0."} {
		var found bool
		if _, story, found = strings.Cut(story, next); !found {
			t.Fatalf("want %q next in\n%s", next, r.Stdout)
		}
	}
}

func TestEmulatorServesWhatItCreatesToTheEnvironmentsDefaults(t *testing.T) {
	t.Parallel()
	const domain = "projects/example.com:shop/"
	emulator := testbinary.Start(t, "emulator", "--listen", "127.0.0.1:0", "--project", "shop",
		"--create", "orders:orders-in", "--create-ordered", "orders:"+domain+"subscriptions/second", "--create", domain+"topics/alone")
	address := emulator.AwaitStderr(`address=(\S+)`)[1]
	run := func(stdin string, args ...string) string {
		cmd := testbinary.Command(t, args...)
		cmd.Env, cmd.Stdin = append(cmd.Env, "PUBSUB_EMULATOR_HOST="+address, "GOOGLE_CLOUD_PROJECT=shop"), strings.NewReader(stdin)
		return expect(t, testbinary.StartCommand(t, cmd).Wait(soon), exitClean).Stdout
	}
	run("hello", "publish", "--topic", "orders")
	run("hello", "publish", "--topic", domain+"topics/alone")
	for _, subscription := range []string{"orders-in", domain + "subscriptions/second"} {
		if got := run("", "tail", "--subscription", subscription, "--max", "1"); got != "hello\n" {
			t.Errorf("%s: got %q", subscription, got)
		}
	}
	expect(t, testbinary.Run(t, "", "emulator", "--listen", address), exitFailed, address)
	emulator.Signal(syscall.SIGTERM)
	expect(t, emulator.Wait(soon), exitClean)
}

func TestWorkerServesUntilASignal(t *testing.T) {
	t.Parallel()
	worker := testbinary.Start(t, "worker", "--listen", "127.0.0.1:0", "--metrics-addr", "127.0.0.1:0", "--shutdown-timeout", "2s")
	conn, err := net.Dial("tcp", worker.AwaitStderr(`address=(\S+)`)[1])
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if page := scrape(t, worker); !strings.Contains(page, "\nbeampubsub_subscriber_shutdowns_abandoned_total 0\n") {
		t.Errorf("no residue in\n%s", page)
	}
	worker.Signal(syscall.SIGTERM)
	expect(t, worker.Wait(3*time.Second), exitClean)
}
