package archive

import (
	"errors"
	"fmt"
	"time"

	"github.com/beampubsub/beampubsub/internal/archive/format"
	"github.com/beampubsub/beampubsub/internal/archive/rolling"
	"github.com/beampubsub/beampubsub/internal/archive/store"
)

// Option changes a [Write] or a [Read]. A wrong one is reported by the
// transform that is given it.
type Option struct {
	name  string
	uses  use
	apply func(*settings) error
}

// use is the set of transforms that an option is for.
type use int

const (
	forWrite use = 1 << iota
	forRead
)

type settings struct {
	files              rolling.Config
	encoding           encoding
	period             format.Period
	timestampAttribute string
}

func settingsOf(options []Option, transform use) (settings, error) {
	set := settings{files: rolling.Config{FileDuration: rolling.DefaultFileDuration, FileBytes: rolling.DefaultFileBytes}}
	for _, o := range options {
		switch {
		case o.apply == nil:
			return set, errors.New("an Option is the zero value: make it with a function of this package")
		case o.uses&transform == 0:
			return set, fmt.Errorf("%s does not apply to it", o.name)
		}
		if err := o.apply(&set); err != nil {
			return set, fmt.Errorf("%s: %w", o.name, err)
		}
	}
	return set, nil
}

// Format is a way to keep messages in a file.
type Format string

// The formats.
const (
	// Avro is the layout of Cloud Storage subscriptions, which BigQuery loads.
	Avro Format = "avro"
	// JSONL is Pub/Sub's JSON for each message, one a line.
	JSONL Format = "jsonl"
	// Lines is each message's data alone, one a line.
	Lines Format = "lines"
)

// As is the format in which Write keeps messages and failures; the default is
// [Avro]. Read knows Avro by itself, and takes any other file for [JSONL] unless
// it is given [Lines].
func As(f Format) Option {
	return Option{"As", forWrite | forRead, func(s *settings) error {
		if f != Avro && f != JSONL && f != Lines {
			return fmt.Errorf("%q is not archive.Avro, archive.JSONL or archive.Lines", f)
		}
		s.files.Format = format.Format(f)
		return nil
	}}
}

// FileDuration is how long after its first element a file is finished. The
// default is 5 minutes. A file is finished sooner if the source cannot wait so
// long: after half of its MaxLease, or a second on an ordered subscription.
func FileDuration(d time.Duration) Option {
	return Option{"FileDuration", forWrite, func(s *settings) error {
		if d <= 0 || d > store.LongestUnfinished {
			return fmt.Errorf("%v must be above zero, and at most %v", d, store.LongestUnfinished)
		}
		s.files.FileDuration = d
		return nil
	}}
}

// FileBytes is the size at which a file is finished, and which its last element
// may overshoot. The default is 256 MiB.
func FileBytes(n int) Option {
	return Option{"FileBytes", forWrite, func(s *settings) error {
		if n <= 0 {
			return fmt.Errorf("%d must be above zero", n)
		}
		s.files.FileBytes = n
		return nil
	}}
}

// CredentialsFile is the path, on each worker, of the credentials for Cloud
// Storage. The default is Application Default Credentials.
func CredentialsFile(path string) Option {
	return Option{"CredentialsFile", forWrite | forRead, func(s *settings) error {
		s.files.CredentialsFile = path
		return nil
	}}
}

// PublishedBetween makes Read emit only the messages that were published at or
// after from, and before to. A zero time leaves that end open.
func PublishedBetween(from, to time.Time) Option {
	return Option{"PublishedBetween", forRead, func(s *settings) error {
		s.period = format.Period{From: from, To: to}
		if s.period.IsEmpty() {
			return fmt.Errorf("%v is not before %v", from, to)
		}
		return nil
	}}
}

// TimestampAttribute makes Read take each message's event time from an
// attribute, by the rules of source.TimestampAttribute.
func TimestampAttribute(key string) Option {
	return Option{"TimestampAttribute", forRead, func(s *settings) error {
		if key == "" {
			return errors.New("the key is empty")
		}
		s.timestampAttribute = key
		return nil
	}}
}
