package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

const (
	inputTopic         = "projects/" + job.Project + "/topics/input"
	outputSubscription = "projects/" + job.Project + "/subscriptions/output"

	// distinct is how many different messages, and ordering keys, a backlog repeats.
	distinct = 1000

	idAttribute = "order"
)

// contender is a program under measurement.
type contender string

const (
	ours         contender = "beampubsub"
	oursOneCore  contender = "beampubsub-1core"
	ours32       contender = "beampubsub-32"
	ours64       contender = "beampubsub-64"
	google64     contender = "google-64"
	google       contender = "google"
	googleEager  contender = "google-1ms"
	googleShared contender = "google-1conn"
	bare         contender = "bare"
)

func (c contender) isOurs() bool { return strings.HasPrefix(string(c), string(ours)) }

var contenderTitles = map[contender]string{
	ours:         "beampubsub",
	oursOneCore:  "beampubsub, one core",
	ours32:       "beampubsub, 32 streams",
	ours64:       "beampubsub, 64 streams",
	google64:     "Google's client, 64 streams",
	google:       "Google's client",
	googleEager:  "Google's client, 1 ms batches",
	googleShared: "Google's client, one connection",
	bare:         "Bare RPCs",
}

// fixedStreams is the number of streams of the contenders that are given one.
var fixedStreams = map[contender]int{ours32: 32, ours64: 64, google64: 64}

// scenario is a load. Its exported fields reach the child processes as JSON.
type scenario struct {
	Name string

	// Messages is the backlog. Without one, Rate messages a second are published
	// for Duration.
	Messages int
	Rate     int
	Duration time.Duration

	Bytes        int
	PublishDelay time.Duration
	Ordered      bool
	// Mixed lets in only a few messages of each key at a time. The broker hands
	// out a key's backlog in one piece, which makes batching easy.
	Mixed bool
	// Window makes the job a count of each of Keys keys.
	Window time.Duration
	Keys   int
	// Live publishes the Messages at that rate a second, in place of a backlog.
	Live int
	// History makes the messages old, and the count a user's own pipeline.
	History history

	Step                 job.Step
	Emulator, TLS, Flink bool
	// Capped gives each stream no more than the service does.
	Capped bool
	// FileBytes makes the output an archive in Dir, with files of that size. With
	// Replay it is the input.
	FileBytes int
	Replay    bool
	// Dir is a new folder for each run.
	Dir string
	// Database is the URL of a new PostgreSQL for each run of the step Insert.
	Database string

	realJob    bool // It has a row in the table of jobs.
	title      string
	contenders []contender
	once       bool // Too long to repeat.
}

func allScenarios() []scenario {
	const delay = 20 * time.Millisecond
	all, both, alone := []contender{ours, google, bare}, []contender{ours, google}, []contender{ours}
	return []scenario{
		{Name: "small", title: "256 B", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, contenders: []contender{ours, google, googleShared, bare}},
		{Name: "large", title: "10 KB", Messages: 100_000, Bytes: 10_000, PublishDelay: delay, contenders: all},
		{Name: "capped", title: "10 KB, 10 MB/s a stream", Messages: 400_000, Bytes: 10_000, PublishDelay: delay, Capped: true, contenders: []contender{ours, ours32, ours64, google64}, once: true},
		{Name: "ordered", title: "1,000 keys, in runs", Messages: 300_000, Bytes: 256, PublishDelay: delay, Ordered: true, contenders: all, once: true},
		{Name: "mixed", title: "1,000 keys, mixed", Messages: 100_000, Bytes: 256, PublishDelay: delay, Ordered: true, Mixed: true, contenders: all, once: true},
		{Name: "tls", title: "A relay over TLS", Messages: 400_000, Bytes: 256, PublishDelay: delay, TLS: true, contenders: both, realJob: true},
		{Name: "json", title: "JSON, decoded, changed and encoded", Messages: 400_000, Step: job.JSON, PublishDelay: delay, contenders: both, realJob: true},
		{Name: "avro", title: "The same in Avro", Messages: 400_000, Step: job.Avro, PublishDelay: delay, contenders: both, realJob: true},
		{Name: "heavy", title: "A CPU-heavy step", Messages: 40_000, Bytes: 256, Step: job.Heavy, PublishDelay: delay, contenders: []contender{ours, oursOneCore, google}, realJob: true},
		{Name: "calls", title: "A call of 50 ms for each, 1,000 at once", Messages: 300_000, Bytes: 256, Step: job.Call, PublishDelay: delay, contenders: both, realJob: true, once: true},
		{Name: "postgres", title: "A row in PostgreSQL for each, in batches of 500", Messages: 500_000, Bytes: 256, Step: job.Insert, contenders: both, realJob: true},
		{Name: "window", title: "A live count of 100,000 keys", Messages: 1_000_000, Live: 40_000, Keys: 100_000, Window: 10 * time.Second, Bytes: 256, PublishDelay: delay, contenders: both, realJob: true, once: true},
		{Name: "flink", title: "A relay on Flink", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, Flink: true, contenders: both, realJob: true, once: true},
		{Name: "count", title: "A backlog counted, to the last delivery", Messages: 1_000_000, Window: time.Second, Bytes: 256, PublishDelay: delay, contenders: alone, once: true},
		{Name: "backfill", title: "Old messages into a live Combine", Messages: 1_000_000, History: backfill, Window: 4 * time.Second, Bytes: 256, PublishDelay: delay, contenders: alone, once: true},
		{Name: "backfill-quarter", title: "A quarter of that", Messages: 250_000, History: backfill, Window: 4 * time.Second, Bytes: 256, PublishDelay: delay, contenders: alone, once: true},
		{Name: "group", title: "A backlog of 10 KB in a GroupByKey, to the last delivery", Messages: 80_000, History: oldBacklog, Window: 4 * time.Second, Bytes: 10_000, PublishDelay: delay, contenders: alone, once: true},
		{Name: "group-quarter", title: "A quarter of that", Messages: 20_000, History: oldBacklog, Window: 4 * time.Second, Bytes: 10_000, PublishDelay: delay, contenders: alone, once: true},
		{Name: "emulator", title: "Google's emulator", Messages: 10_000, Bytes: 256, Emulator: true, contenders: all, once: true},
		{Name: "tenfold", title: "256 B", Messages: 10_000_000, Bytes: 256, PublishDelay: delay, contenders: alone, once: true},
		{Name: "archive", title: "256 B to files of 3 MB, to the last delivery", Messages: 1_000_000, Bytes: 256, FileBytes: 3e6, contenders: alone},
		{Name: "archive10", title: "The same, to files of 30 MB", Messages: 1_000_000, Bytes: 256, FileBytes: 30e6, contenders: alone},
		{Name: "replay", title: "256 B from files of 3 MB", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, FileBytes: 3e6, Replay: true, contenders: alone},
		{Name: "replay10", title: "The same, from files of 30 MB", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, FileBytes: 30e6, Replay: true, contenders: alone},
		{Name: "latency", title: "300 messages/s", Rate: 300, Duration: 5 * time.Second, Bytes: 256, contenders: []contender{ours, google, googleEager, bare}},
		{Name: "idle", title: "Idle", Duration: 5 * time.Second, contenders: all, once: true},
	}
}

func scenarioNames() (names []string) {
	for _, s := range allScenarios() {
		names = append(names, s.Name)
	}
	return names
}

func contenderNames() (names []string) {
	for _, c := range slices.Sorted(maps.Keys(contenderTitles)) {
		names = append(names, string(c))
	}
	return names
}

func pickScenarios(scenarioList, contenderList string, scale float64) ([]scenario, error) {
	scenarios, err := pick("scenario", scenarioList, scenarioNames())
	if err != nil {
		return nil, err
	}
	contenders, err := pick("contender", contenderList, contenderNames())
	if err != nil {
		return nil, err
	}
	var picked []scenario
	for _, s := range allScenarios() {
		s.contenders = slices.DeleteFunc(slices.Clone(s.contenders), func(c contender) bool { return !slices.Contains(contenders, string(c)) })
		if !slices.Contains(scenarios, s.Name) || len(s.contenders) == 0 {
			continue
		}
		if s.Messages > 0 {
			s.Messages = max(1, int(float64(s.Messages)*scale)/distinct) * distinct
		}
		if s.Duration > 0 {
			s.Duration = max(time.Duration(float64(s.Duration)*scale), 100*time.Millisecond)
		}
		picked = append(picked, s)
	}
	if len(picked) == 0 {
		return nil, errors.New("none of these contenders takes part in these scenarios")
	}
	return picked, nil
}

// pick splits a list of known names. The empty list is all of them.
func pick(kind, list string, known []string) ([]string, error) {
	if list == "" {
		return known, nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %s %q: choose from %s", kind, name, strings.Join(known, ","))
		}
	}
	return names, nil
}

// total is how many messages the contender must pass on.
func (s scenario) total() int {
	return s.Messages + int(float64(s.Rate)*s.Duration.Seconds())
}

func (s scenario) keys() int { return cmp.Or(s.Keys, 10) }

// inputs returns the messages that are sent, each as often as the others, and the same every time.
func (s scenario) inputs() ([]connector.Message, error) {
	keys := s.keys()
	messages := make([]connector.Message, s.total()-s.Messages+min(s.Messages, max(distinct, keys)))
	for i := range messages {
		data, err := s.Step.Payload(i, s.Bytes)
		if err != nil {
			return nil, err
		}
		messages[i] = connector.Message{Data: data, Attributes: map[string]string{idAttribute: fmt.Sprintf("%08d", i), job.KeyAttribute: fmt.Sprint("region-", i%keys)}}
		if s.Ordered {
			messages[i].OrderingKey = fmt.Sprint("key-", i%distinct)
		}
	}
	return messages, nil
}
