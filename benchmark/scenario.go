package main

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

const (
	project            = "benchmark"
	inputTopic         = "projects/" + project + "/topics/input"
	inputSubscription  = "projects/" + project + "/subscriptions/input"
	outputTopic        = "projects/" + project + "/topics/output"
	outputSubscription = "projects/" + project + "/subscriptions/output"

	// distinct is how many different messages, and ordering keys, a backlog repeats.
	distinct = 1000

	idAttribute, keyAttribute = "order", "region"
)

// contender is a program under measurement.
type contender string

const (
	ours         contender = "beampubsub"
	google       contender = "google"
	googleEager  contender = "google-1ms"
	googleShared contender = "google-1conn"
	bare         contender = "bare"
)

var contenderTitles = map[contender]string{
	ours:         "beampubsub",
	google:       "Google's client",
	googleEager:  "Google's client, 1 ms batches",
	googleShared: "Google's client, one connection",
	bare:         "Bare RPCs",
}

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
	Mixed    bool
	Count    bool
	Emulator bool

	title      string
	contenders []contender
	gogc       string // Without it, each contender has its own default.
	once       bool   // Too long to repeat.
}

func allScenarios() []scenario {
	const delay = 20 * time.Millisecond
	all := []contender{ours, google, bare}
	return []scenario{
		{Name: "small", title: "256 B", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, contenders: []contender{ours, google, googleShared, bare}},
		{Name: "large", title: "10 KB", Messages: 50_000, Bytes: 10_000, PublishDelay: delay, contenders: all},
		{Name: "ordered", title: "1,000 keys, in runs", Messages: 300_000, Bytes: 256, PublishDelay: delay, Ordered: true, contenders: all},
		{Name: "mixed", title: "1,000 keys, mixed", Messages: 100_000, Bytes: 256, PublishDelay: delay, Ordered: true, Mixed: true, contenders: all},
		{Name: "count", title: "Counted, to the last delivery", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, Count: true, contenders: []contender{ours}, once: true},
		{Name: "emulator", title: "Google's emulator", Messages: 10_000, Bytes: 256, Emulator: true, contenders: all, once: true},
		{Name: "tenfold", title: "256 B", Messages: 10_000_000, Bytes: 256, PublishDelay: delay, contenders: []contender{ours}, once: true},
		{Name: "gogc100", title: "256 B, GOGC=100", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, gogc: "100", contenders: []contender{ours}},
		{Name: "gogc50", title: "256 B, GOGC=50", Messages: 1_000_000, Bytes: 256, PublishDelay: delay, gogc: "50", contenders: []contender{google}},
		{Name: "latency", title: "300 messages/s", Rate: 300, Duration: 5 * time.Second, Bytes: 256, contenders: []contender{ours, google, googleEager, bare}},
		{Name: "idle", title: "Idle", Duration: 10 * time.Second, contenders: all, once: true},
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

// message returns the i-th message, the same every time.
func (s scenario) message(i int) connector.Message {
	m := connector.Message{
		Data:       make([]byte, s.Bytes),
		Attributes: map[string]string{idAttribute: fmt.Sprintf("%08d", i), keyAttribute: fmt.Sprint("region-", i%10)},
	}
	random := rand.NewPCG(uint64(i), 0)
	for j := range m.Data {
		m.Data[j] = byte(random.Uint64())
	}
	if s.Ordered {
		m.OrderingKey = fmt.Sprint("key-", i%distinct)
	}
	return m
}

// inputs returns the messages that are sent, each as often as the others.
func (s scenario) inputs() []connector.Message {
	messages := make([]connector.Message, s.total()-s.Messages+min(s.Messages, distinct))
	for i := range messages {
		messages[i] = s.message(i)
	}
	return messages
}
