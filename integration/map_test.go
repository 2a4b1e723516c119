package integration

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/spf13/pflag"

	"github.com/beampubsub/beampubsub/connector"
	calling "github.com/beampubsub/beampubsub/connector/process"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// mapVariable makes this test binary a relay that has process.Map in the middle.
const mapVariable = "BEAMPUBSUB_TEST_MAP_RELAY"

// The slice takes every third fault, with each of the two relays. The long form takes all.
func TestSchedulesThroughMap(t *testing.T) {
	total := &tally{events: map[string]int{}}
	atOnce(*firstSeed, sized(len(faults)*len(jobs), longSchedules/2), 6*min(runtime.GOMAXPROCS(0), 4), func(seed int) {
		p := newPlan(seed, false)
		if p.throughMap = true; p.job == count || !*long && seed/len(jobs)%3 != 0 {
			return
		}
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("the plan was %v", p)
				}
			})
			newRehearsal(t, p, total).run()
		})
	})
	t.Log(total)
}

func mapRelayCommand(arguments []string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], arguments...)
	cmd.Env = append(os.Environ(), mapVariable+"=1")
	return cmd
}

// unsteadyCall is now and then flaky, or so slow that a stop cancels it.
func unsteadyCall(ctx context.Context, m connector.Message) (connector.Message, error) {
	takes := rand.N(2 * time.Millisecond)
	switch luck := rand.IntN(400); {
	case luck == 0:
		takes = scheduleBudget * 3 / 4
	case luck < 10:
		return m, errors.New("a flaky call")
	}
	select {
	case <-time.After(takes):
		return m, nil
	case <-ctx.Done():
		return m, ctx.Err()
	}
}

// mapRelay takes those of the relay command's flags that a schedule depends on, and returns its exit status.
func mapRelay() int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	flags := pflag.NewFlagSet("relay", pflag.ExitOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	var (
		emulator    = flags.String("emulator", "", "")
		deadLetters = flags.String("dead-letter-topic", "", "")
		outstanding = flags.Int("max-outstanding-messages", 0, "")
		streams     = flags.Int("streams", 1, "")
	)
	_ = flags.Parse(os.Args[1:])
	connection, names := connector.Connection{Emulator: *emulator}, new(pubsubtest.Server)
	options := []sink.Option{sink.Connect(connection), sink.DeliveryTimeout(scheduleDeliveryTimeout)}
	if *deadLetters != "" {
		options = append(options, sink.DeadLetterTopic(names.Topic(*deadLetters)))
	}

	p, s := beam.NewPipelineWithRoot()
	messages := source.Read(s, names.Subscription(inSubscription), source.Connect(connection), source.FlowControl(*outstanding, 0), source.Streams(*streams))
	results, _ := calling.Map(s, unsteadyCall, messages, calling.Retries(20, time.Millisecond))
	sink.Write(s, names.Topic(outTopic), results, options...)
	if err := pipelines.Run(ctx, p, pipelines.Restarts(-1), pipelines.ShutdownTimeout(scheduleBudget)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
