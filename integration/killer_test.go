package integration

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/window"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/transforms/filter"

	"github.com/beampubsub/beampubsub/connector"
	calling "github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// killerVariable makes this test binary a relay that some messages kill. It holds a broker's address and a step.
const killerVariable = "BEAMPUBSUB_TEST_KILLED_RELAY"

func init() {
	register.Function1x1(dieOnKiller)
	register.Function1x1(textOfMessage)
}

func textOfMessage(m connector.Message) string { return string(m.Data) }

func dieOnKiller(m connector.Message) connector.Message {
	if strings.HasPrefix(string(m.Data), "killer") {
		os.Exit(3)
	}
	return m
}

func killedRelay(address, step string) int {
	connection, names := connector.Connection{Emulator: address}, new(pubsubtest.Server)
	options := []source.Option{source.Connect(connection)}
	if step == "letters" {
		options = append(options, source.DeadLetterTopic(names.Topic(deadTopic)))
	}
	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, names.Subscription(inSubscription), options...)
	switch step {
	case "failures":
		var failures beam.PCollection
		messages, failures = calling.Map(s, func(_ context.Context, m connector.Message) (connector.Message, error) { return dieOnKiller(m), nil }, messages)
		sink.WriteDeadLetters(s, names.Topic(deadTopic), failures, sink.Connect(connection))
	case "windows":
		texts := beam.ParDo(s, textOfMessage, beam.ParDo(s, dieOnKiller, messages))
		messages = filter.Distinct(s, beam.WindowInto(s, window.NewFixedWindows(30*time.Minute), texts))
	case "batches":
		messages, _ = calling.MapBatch(s, func(_ context.Context, batch []connector.Message) ([]connector.Message, error) {
			for _, m := range batch {
				dieOnKiller(m)
			}
			return batch, nil
		}, messages)
	default:
		messages = beam.ParDo(s, dieOnKiller, messages)
	}
	sink.Write(s, names.Topic(outTopic), messages, sink.Connect(connection))
	fmt.Fprintln(os.Stderr, pipelines.Run(context.Background(), p))
	return 1
}

func TestAMessageThatKillsTheProcessCostsOnlyItself(t *testing.T) {
	t.Parallel()
	for step, c := range map[string]struct{ messages, killers int }{"plain": {5000, 3}, "letters": {5000, 1}, "batches": {1000, 1}, "failures": {1000, 1}, "windows": {1000, 1}} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			var policy []pubsubtest.SubscriptionOption
			if step != "letters" && step != "failures" {
				policy = append(policy, pubsubtest.DeadLetterPolicy(deadTopic, 5))
			}
			ps := pubsubtest.New(t, pubsubtest.Topic(deadTopic, deadSubscription), pubsubtest.Topic(outTopic, "out"), pubsubtest.Subscription(inTopic, inSubscription, policy...))
			var texts, killers []string
			for i := range c.messages {
				if texts = append(texts, strconv.Itoa(i)); i%(c.messages/c.killers) == 300 {
					texts[i] = fmt.Sprint("killer ", i)
					killers = append(killers, texts[i])
				}
			}
			ps.Publish(inTopic, pubsubtest.Text(texts...)...)

			var relay *testbinary.Process
			starts := 0
			ps.Eventually("every message is acked or forwarded", func() bool {
				if relay == nil || hasExited(relay) {
					if starts++; starts > 4*c.killers+2 {
						t.Fatalf("it is still killed after %d starts", starts)
					}
					ps.ExpireLeases() // As they would within 10 s.
					cmd := exec.Command(os.Args[0])
					cmd.Env = append(os.Environ(), killerVariable+"="+ps.Connection().Emulator+" "+step)
					relay = testbinary.StartCommand(t, cmd)
				}
				return ps.Stats(inSubscription).Backlog == 0
			})
			var dead []string
			for _, m := range ps.Drain(deadSubscription) {
				if letter, err := sink.DecodeDeadLetter(m); err == nil {
					m = letter.Message
				}
				dead = append(dead, string(m.Data))
			}
			out := slices.Compact(slices.Sorted(slices.Values(pubsubtest.Payloads(ps.Drain("out")))))
			slices.Sort(killers)
			if slices.Sort(dead); !slices.Equal(dead, killers) || len(out) != c.messages-len(killers) {
				t.Errorf("after %d starts %d messages came out, and %d are dead letters: %.200q", starts, len(out), len(dead), strings.Join(dead, ", "))
			}
		})
	}
}

func hasExited(p *testbinary.Process) bool {
	select {
	case <-p.Exited():
		return true
	default:
		return false
	}
}
