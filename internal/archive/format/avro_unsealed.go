package format

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/beampubsub/beampubsub/connector"
)

// anyRecord has the fields of every layout that can be read.
type anyRecord struct {
	subscriptionRecord
	// These, with the attributes, are those of Dataflow's template.
	Message   []byte `avro:"message"`
	Timestamp int64  `avro:"timestamp"`
}

// unsealedAvro reads a container file of version 1, or of another writer.
type unsealedAvro struct {
	*ocf.Reader
	fromTemplate bool
	// toTime is nil if the records have no time.
	toTime func(int64) time.Time
}

func newUnsealedAvro(r io.Reader) (*unsealedAvro, error) {
	container, err := ocf.NewReader(r, ocf.WithCodec(bzip2Codec), ocf.WithCodec(xzCodec),
		ocf.WithMaxBlockBytes(maxBlockBytes), ocf.WithMaxDecompressedBlockBytes(maxBlockBytes))
	if err != nil {
		return nil, explainAvro(err)
	}
	d := &unsealedAvro{Reader: container}
	if err := d.learnLayout(); err != nil {
		container.Close()
		return nil, err
	}
	return d, nil
}

// learnLayout refuses a field that it does not know, whose values a replay would lose.
func (d *unsealedAvro) learnLayout() error {
	// A tool that rewrites a file of version 2 drops its seals, and may keep its version.
	if stored, ok := d.Metadata()[versionKey]; ok && string(stored) != "1" && string(stored) != version {
		return fmt.Errorf("it is an archive of version %.20q, and this program reads up to version %s: upgrade it", stored, version)
	}
	const wanted = "want the layout of a Cloud Storage subscription that does not use the topic's schema, or of Dataflow's template"
	payloads := 0
	for _, field := range d.Schema().Root().Fields {
		switch kind := withoutNull(field.Type); {
		case field.Name == "data" && kind.Type == "bytes":
			payloads++
		case field.Name == "message" && kind.Type == "bytes":
			payloads++
			d.fromTemplate = true
		case field.Name == "publish_time" && kind.Type == "long":
			d.toTime = timeUnit(kind, time.UnixMicro)
		case field.Name == "timestamp" && kind.Type == "long":
			d.toTime = timeUnit(kind, time.UnixMilli)
		case field.Name == "attributes" && kind.Type == "map":
		case (field.Name == "subscription_name" || field.Name == "message_id") && kind.Type == "string":
		default:
			return fmt.Errorf("its Avro records have the field %.60q of type %.60q: %s", field.Name, kind.Type, wanted)
		}
	}
	if payloads != 1 {
		return errors.New(`its Avro records do not have one field "data" or "message": ` + wanted)
	}
	return nil
}

// withoutNull sees through the optional fields of a file that another tool has rewritten.
func withoutNull(kind avro.SchemaNode) avro.SchemaNode {
	if len(kind.Branches) == 2 {
		for i, branch := range kind.Branches {
			if branch.Type == "null" {
				return kind.Branches[1-i]
			}
		}
	}
	return kind
}

func timeUnit(kind avro.SchemaNode, unstated func(int64) time.Time) func(int64) time.Time {
	switch kind.LogicalType {
	case "timestamp-millis", "local-timestamp-millis":
		return time.UnixMilli
	case "timestamp-micros", "local-timestamp-micros":
		return time.UnixMicro
	case "timestamp-nanos", "local-timestamp-nanos":
		return func(nanos int64) time.Time { return time.Unix(0, nanos) }
	}
	return unstated
}

func (d *unsealedAvro) read() (entry, error) {
	var r anyRecord
	if err := d.Decode(&r); err != nil {
		return entry{}, explainAvro(err)
	}
	m := connector.Message{Data: r.Message, Attributes: r.Attributes, ID: r.ID, Subscription: r.Subscription}
	if !d.fromTemplate {
		m = r.message()
	}
	if at := cmp.Or(r.PublishTime, r.Timestamp); at != 0 {
		m.PublishTime = d.toTime(at).UTC()
	}
	return entry{Message: m}, nil
}

func explainAvro(err error) error {
	// Package ocf has no type for this error.
	switch codec, unknown := strings.CutPrefix(err.Error(), "ocf: unknown codec "); {
	case unknown:
		return fmt.Errorf("its Avro codec is %s: rewrite it with deflate, snappy, zstandard, bzip2, xz or none", codec)
	case err == io.EOF: //nolint:errorlint // Only an unwrapped EOF is the end of the file.
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the Avro file is damaged or cut short (%.200q)", err.Error())
	}
	return damagedAvro(err)
}

func damagedAvro(err error) error {
	return fmt.Errorf("the Avro file is damaged (%.200q)", err.Error())
}
