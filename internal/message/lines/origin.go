package lines

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/message/eventtime"
)

// origin reads one of the fields that the service or the source set.
func (p parser) origin(name string, m *connector.Message) error {
	text, err := p.text(name)
	switch {
	case err != nil || text == "":
		return err
	case name == "messageId", name == "message_id":
		m.ID = text
	case name == "eventTime":
		m.EventTime, err = parseTime(text)
	default:
		m.PublishTime, err = parseTime(text)
	}
	if err != nil {
		return fmt.Errorf("%q is %.60q: want a time with its zone, such as 2026-01-02T15:04:05Z", name, text)
	}
	return nil
}

// parseTime also takes the forms that a database's export has, but guesses no
// unit or zone.
func parseTime(text string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	t, assumed, err := eventtime.Parse(text)
	if assumed != "" {
		err = errors.New(assumed)
	}
	return t, err
}
