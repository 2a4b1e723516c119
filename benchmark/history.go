package main

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

// history says how a scenario's messages come to be old. They are 10 ms apart, and end an hour ago.
type history string

const (
	// backfill has them published, with their time in an attribute, once the job's watermark has passed them.
	backfill history = "backfill"
	// oldBacklog has them wait for the job, with old publish times.
	oldBacklog history = "backlog"
)

const (
	// oneSecond is how many messages share a time.
	oneSecond     = 100
	timeAttribute = "at"
)

// timeOf returns the time of the i-th message. A backfill begins with a second of
// live messages, whose acks show that the watermark has reached the clock.
func (s *server) timeOf(i int) time.Time {
	if s.History == backfill && i < oneSecond {
		return s.created
	}
	return s.created.Add(-time.Hour - time.Duration(s.Messages/oneSecond-i/oneSecond)*time.Second)
}

// publishHistory publishes as much of the history as is due.
func (s *server) publishHistory() error {
	for ; s.loaded < s.Messages; s.loaded += oneSecond {
		var err error
		switch at := s.timeOf(s.loaded); {
		case s.History == oldBacklog:
			err = s.PublishAt(inputTopic, at, s.templates[:oneSecond]...)
		case s.loaded > 0 && s.began.IsZero():
			return nil
		default:
			err = s.memory.Preload(inputTopic, oneSecond, stamped(s.templates[:s.keys()], at)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func stamped(templates []connector.Message, at time.Time) []connector.Message {
	messages := slices.Clone(templates)
	for i, m := range messages {
		messages[i].Attributes = maps.Clone(m.Attributes)
		messages[i].Attributes[timeAttribute] = strconv.FormatInt(at.UnixMilli(), 10)
	}
	return messages
}
