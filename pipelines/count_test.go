package pipelines_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/connector/source"
	"github.com/beampubsub/beampubsub/pipelines"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

func ExampleCount() {
	ctx := context.Background()
	server, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.Topic("clicks", "clicks-in"), pubsubtest.Topic("counts", "counts-in"))
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	click := func(page, at string) connector.Message {
		return connector.Message{Attributes: map[string]string{"page": page, "at": at}}
	}
	_ = server.Send(ctx, "clicks", click("home", "2024-05-01T12:00:10Z"), click("home", "2024-05-01T12:00:59Z"), click("cart", "2024-05-01T12:01:00Z"))

	p, err := pipelines.Count{
		Subscription: server.Subscription("clicks-in"),
		Topic:        server.Topic("counts"),
		Window:       time.Minute,
		KeyAttribute: "page",
		Read:         []source.Option{source.Connect(server.Connection()), source.TimestampAttribute("at"), source.StopAfter(3)},
		Write:        []sink.Option{sink.Connect(server.Connection())},
	}.Pipeline()
	if err == nil {
		err = pipelines.Run(ctx, p)
	}
	if err != nil {
		fmt.Println(err)
		return
	}

	rows, _ := server.Receive(ctx, "counts-in", 2)
	for _, text := range slices.Sorted(slices.Values(pubsubtest.Payloads(rows))) {
		var row pipelines.CountRow
		_ = json.Unmarshal([]byte(text), &row)
		fmt.Println(row.Key, row.WindowStart.Format(time.TimeOnly), row.Count)
	}
	// Output:
	// cart 12:01:00 1
	// home 12:00:00 2
}

func TestCountRefusesWindowsThatCannotWork(t *testing.T) {
	for window, want := range map[time.Duration]string{
		0:                       "whole number of milliseconds",
		1500 * time.Microsecond: "whole number of milliseconds",
		2 * time.Hour:           "source.MaxLease",
	} {
		nowhere := connector.Connection{Emulator: "127.0.0.1:1"}
		p, err := pipelines.Count{
			Subscription: "projects/p/subscriptions/clicks-in", Topic: "projects/p/topics/counts", Window: window,
			Read: []source.Option{source.Connect(nowhere)}, Write: []sink.Option{sink.Connect(nowhere)},
		}.Pipeline()
		if err == nil {
			err = pipelines.Run(t.Context(), p)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("a window of %v: error %v, want one with %q", window, err, want)
		}
	}
}

func TestCountKeepsAMessagesOwnWindowHoweverLate(t *testing.T) {
	t.Parallel()
	ps := pubsubtest.New(t, pubsubtest.Topic("clicks", "clicks-late"), pubsubtest.Topic("counts", "counts-in"))
	p, err := pipelines.Count{
		Subscription: ps.Subscription("clicks-late"), Topic: ps.Topic("counts"), Window: time.Second, KeyAttribute: "page",
		Read:  []source.Option{source.Connect(ps.Connection()), source.TimestampAttribute("at"), source.WatermarkDelay(time.Second), source.KeepLateTimestamps()},
		Write: []sink.Option{sink.Connect(ps.Connection())},
	}.Pipeline()
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- pipelines.Run(ctx, p) }()
	ps.Publish("clicks", connector.Message{Data: []byte("closes a window")})
	ps.Await("counts-in", 1)

	// The key begins as those do that carry a window.
	ps.Publish("clicks", connector.Message{Attributes: map[string]string{"page": "\x007 up", "at": "2024-05-01T12:00:10.5Z"}})
	got := ps.Await("counts-in", 1)[0]
	want := fmt.Sprintf(`{"key":"\u00007 up","windowStart":"2024-05-01T12:00:10Z","windowEnd":"2024-05-01T12:00:11Z","count":1,"windowPart":%q,"windowVersion":%s}`,
		got.Attributes["window_part"], got.Attributes["window_version"])
	if string(got.Data) != want || got.Attributes["window_start"] != "2024-05-01T12:00:10Z" {
		t.Errorf("got %s with %v, want %s", got.Data, got.Attributes, want)
	}
	stop()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}
