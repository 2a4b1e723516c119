package coders

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/beampubsub/beampubsub/connector"
)

var failure = connector.Failure{
	Message: connector.Message{
		Data: []byte{0xff}, Attributes: map[string]string{"b": "\xfe", "a": ""}, OrderingKey: "k", Topic: "t", ID: "7",
		PublishTime: time.Unix(1, 2).UTC(), DeliveryAttempt: 3,
	},
	Reason: connector.Refused, Detail: "no",
}

// version1 may be in users' checkpoints. It must never be edited.
const version1 = "\x01\x01\xff\x02\x01a\x00\x01b\x01\xfe\x01k\x01t\x017\x02\x02\xff\xdb\x8f\xf9\xce\x03\x00\x06\x07refused\x02no"

func TestVersion1StaysReadable(t *testing.T) {
	got, err := decodeFailure([]byte(version1))
	if diff := cmp.Diff(failure, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	if got := string(encodeFailure(failure)); got != version1 {
		t.Errorf("it is now written as %q, which needs a new version", got)
	}
}

// version2 may be in users' checkpoints. It must never be edited.
const version2 = "\x02\x01\xff\x02\x01a\x00\x01b\x01\xfe\x01k\x01t\x017\x02\x02\xff\xdb\x8f\xf9\xce\x03\x00\x06\x01s\x07refused\x02no"

func TestVersion2NamesTheSubscription(t *testing.T) {
	want := failure
	want.Message.Subscription = "s"
	got, err := decodeFailure([]byte(version2))
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	if got := string(encodeFailure(want)); got != version2 {
		t.Errorf("it is now written as %q, which needs a new version", got)
	}
}

func TestDamageIsAnError(t *testing.T) {
	for n := range len(version1) {
		if _, err := decodeFailure([]byte(version1[:n])); err == nil {
			t.Errorf("%d bytes were read", n)
		}
	}
	if _, err := decodeMessage([]byte("\x03" + version1[1:])); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version gave %v", err)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		m, err := decodeMessage(encoded)
		if err != nil {
			return
		}
		again, err := decodeMessage(encodeMessage(m))
		if diff := cmp.Diff(m, again); err != nil || diff != "" {
			t.Error(err, diff)
		}
	})
}
