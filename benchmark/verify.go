package main

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
)

// keepsOutput reports whether the output is read back. Storing a large one
// would slow the broker, so that is only counted.
func (s scenario) keepsOutput() bool { return s.Window > 0 || s.Emulator || s.total() <= 20_000 }

// verify fails unless every message was acked, and the output has as many.
func (s *server) verify() error {
	if stats := s.progress(); stats.Acked != s.total() || stats.Backlog > 0 {
		return fmt.Errorf("%d of %d messages were acked", stats.Acked, s.total())
	}
	if s.Step == job.Insert {
		return s.verifyTable(context.Background())
	}
	if s.FileBytes > 0 && !s.Replay {
		return s.verifyArchive()
	}
	if !s.keepsOutput() {
		return wantPublished(s.memory.TopicStats(job.OutputTopic).Published, s.total())
	}
	output, err := s.Drain(outputSubscription)
	if err != nil {
		return err
	}
	if s.Window > 0 {
		return s.verifyCounts(output)
	}
	want := make([]connector.Message, len(s.templates))
	for i, m := range s.templates {
		if want[i], err = s.Step.ByHand(m); err != nil {
			return err
		}
	}
	for _, m := range output {
		maps.DeleteFunc(m.Attributes, func(key, _ string) bool { return strings.HasPrefix(key, "googclient_schema") })
	}
	return verifyCopies(output, want, s.total())
}

func wantPublished(got, want int) error {
	if got != want {
		return fmt.Errorf("the output has %d messages, and the input had %d", got, want)
	}
	return nil
}

func verifyCopies(output, templates []connector.Message, total int) error {
	if err := wantPublished(len(output), total); err != nil {
		return err
	}
	content := func(m connector.Message) string { return fmt.Sprintf("%q %q %s", m.Attributes, m.OrderingKey, m.Data) }
	copies := map[string]int{}
	for _, m := range output {
		copies[content(m)]++
	}
	for i, m := range templates {
		if got, want := copies[content(m)], total/len(templates); got != want {
			return fmt.Errorf("the output has %d exact copies of message %d, and the input had %d", got, i, want)
		}
	}
	return nil
}
