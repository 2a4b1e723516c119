package source

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/util/reflectx"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/client/dial"
	"github.com/beampubsub/beampubsub/internal/client/names"
	"github.com/beampubsub/beampubsub/internal/client/subscriber"
	"github.com/beampubsub/beampubsub/internal/message/dedupe"
	"github.com/beampubsub/beampubsub/internal/message/watermark"
	"github.com/beampubsub/beampubsub/internal/read"
	"github.com/beampubsub/beampubsub/internal/read/clock"
	"github.com/beampubsub/beampubsub/internal/statedir"
)

// config is a read's options, with their defaults. Its exported fields travel
// to workers as JSON.
type config struct {
	read.Options
	Inputs        []input
	TimestampFunc *beam.EncodedFunc

	also    []string
	create  *Subscription
	project string
}

// input is one subscription of a read.
type input struct {
	Subscription string
	Create       *Subscription
	// Temporary is true for the subscription through which a topic is read.
	Temporary bool
}

func newConfig(name string, options []Option) (config, error) {
	var cfg config
	for _, o := range options {
		if o.apply == nil {
			return cfg, errors.New("an Option is the zero value: make it with a function of this package")
		}
		if err := o.apply(&cfg); err != nil {
			return cfg, fmt.Errorf("%s: %w", o.name, err)
		}
	}
	var err error
	if cfg.Connection, err = dial.Resolve(cfg.Connection); err != nil {
		return cfg, fmt.Errorf("Connect: %w", err)
	}
	switch ownTime := cfg.TimestampAttribute != "" || cfg.TimestampFunc != nil; {
	case cfg.TimestampAttribute != "" && cfg.TimestampFunc != nil:
		return cfg, errors.New("TimestampFunc: give either it or TimestampAttribute")
	case cfg.StrictTimestamps && !ownTime:
		return cfg, errors.New("StrictTimestamps: it needs TimestampAttribute or TimestampFunc")
	case ownTime:
		cfg.WatermarkDelay = cmp.Or(cfg.WatermarkDelay, watermark.AttributeDelay)
	}
	cfg.WatermarkDelay = cmp.Or(cfg.WatermarkDelay, watermark.PublishTimeDelay)
	cfg.DuplicateHorizon = cmp.Or(cfg.DuplicateHorizon, dedupe.DefaultHorizon)
	cfg.MaxMessages = cmp.Or(cfg.MaxMessages, subscriber.DefaultMaxMessages)
	cfg.MaxBytes = cmp.Or(cfg.MaxBytes, subscriber.DefaultMaxBytes)
	cfg.HeldMessages = cmp.Or(cfg.HeldMessages, clock.DefaultHeldMessages)
	cfg.HeldBytes = cmp.Or(cfg.HeldBytes, clock.DefaultHeldBytes)
	cfg.MaxLease = cmp.Or(cfg.MaxLease, subscriber.DefaultMaxLease)

	all := append([]string{name}, cfg.also...)
	for i, name := range all {
		if slices.Contains(all[:i], name) {
			return cfg, fmt.Errorf("AlsoFrom: %q is named twice", name)
		}
		in, err := cfg.inputFor(name)
		if err != nil {
			return cfg, err
		}
		cfg.Inputs = append(cfg.Inputs, in)
	}
	if cfg.create != nil && (len(all) > 1 || cfg.Inputs[0].Temporary) {
		return cfg, errors.New("CreateIfMissing: it describes one subscription, so read just that, by its name")
	}
	return cfg, nil
}

// identity spells out the options that decide which messages come, and with
// which timestamps. Progress records store its digest, so its wording must not
// change.
func (cfg *config) identity() string {
	var from []string
	for _, in := range cfg.Inputs {
		if from = append(from, in.Subscription); in.Temporary {
			from[len(from)-1] = in.Create.Topic
		}
	}
	return fmt.Sprintf("%q %q %t %t", slices.Sorted(slices.Values(from)), cfg.TimestampAttribute, cfg.TimestampFunc != nil, cfg.KeepLateTimestamps)
}

// timestampFunc returns nil without a TimestampFunc.
func (cfg *config) timestampFunc() func(connector.Message) (time.Time, error) {
	if cfg.TimestampFunc == nil {
		return nil
	}
	fn := reflectx.ToFunc1x2(cfg.TimestampFunc.Fn)
	return func(m connector.Message) (time.Time, error) {
		at, failure := fn.Call1x2(m)
		err, _ := failure.(error)
		return at.(time.Time), err
	}
}

func (cfg *config) inputFor(name string) (input, error) {
	if !strings.Contains(name, "/topics/") {
		subscription, err := names.Subscription("", name)
		return input{Subscription: subscription, Create: cfg.create}, err
	}
	topic, err := names.Topic("", name)
	if err != nil {
		return input{}, err
	}
	subscription, err := names.Subscription(cmp.Or(cfg.project, names.Project(topic)), temporaryID(topic))
	if err != nil {
		return input{}, fmt.Errorf("SubscriptionProject: %w", err)
	}
	return input{Subscription: subscription, Create: &Subscription{Topic: topic, Retention: statedir.TopicLife}, Temporary: true}, nil
}
