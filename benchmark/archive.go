package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"github.com/beampubsub/beampubsub/benchmark/internal/job"
	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/rolling"
	"github.com/beampubsub/beampubsub/internal/archive/store"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

// writeArchive puts the backlog in files, for a replay.
func (s *server) writeArchive(ctx context.Context) error {
	w, err := rolling.Open(ctx, rolling.Config{Dir: s.Dir, Format: format.Avro, Suffix: format.Avro.Suffix(), FileBytes: s.FileBytes, FileDuration: time.Hour})
	if err != nil {
		return err
	}
	defer w.Release()
	for ; s.loaded < s.Messages; s.loaded++ {
		m := s.templates[s.loaded%len(s.templates)]
		m.Subscription, m.ID = job.InputSubscription, strconv.Itoa(s.loaded)
		if err := w.Append(&m, false); err != nil {
			return err
		}
	}
	return w.Close(ctx)
}

// progress says how far the contender has come. A replay reads no subscription,
// so there a message that is published counts as delivered and acked.
func (s *server) progress() broker.Stats {
	if !s.Replay {
		return s.Stats(job.InputSubscription)
	}
	published := s.memory.TopicStats(job.OutputTopic).Published
	return broker.Stats{Delivered: published, Acked: published}
}

// verifyArchive reads the files back. Of a large archive it only counts the messages.
func (s *server) verifyArchive() error {
	files, err := new(store.Store).List(context.Background(), s.Dir)
	if err != nil {
		return err
	}
	var output []connector.Message
	count := 0
	for _, file := range files {
		err := readArchived(file, func(m connector.Message) {
			if count++; s.keepsOutput() {
				output = append(output, m)
			}
		})
		if err != nil {
			return err
		}
	}
	if !s.keepsOutput() {
		return wantPublished(count, s.total())
	}
	return verifyCopies(output, s.templates, s.total())
}

func readArchived(path string, each func(connector.Message)) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	reader, err := format.NewReader(file, path, format.JSONL)
	for err == nil {
		var m connector.Message
		if m, err = reader.Read(); err == nil {
			each(m)
		}
	}
	if errors.Is(err, format.ErrEnd) {
		return nil
	}
	return err
}
