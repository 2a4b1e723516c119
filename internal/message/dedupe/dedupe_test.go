package dedupe

import (
	"strconv"
	"testing"
	"time"

	"github.com/beampubsub/beampubsub/connector"
)

func withID(id string) *connector.Message {
	return &connector.Message{Attributes: map[string]string{"id": id}}
}

func TestAnIDIsRememberedForTheHorizon(t *testing.T) {
	d, now := New("id", time.Minute), time.Now()
	for i, c := range []struct {
		message *connector.Message
		after   time.Duration
		want    bool
	}{
		{withID("1"), 0, false},
		{&connector.Message{ID: "1"}, 0, false},
		{&connector.Message{ID: "1"}, 0, true},
		{withID("2"), 50 * time.Second, false},
		{withID("1"), time.Minute, true},
		{withID("1"), 61 * time.Second, false},
		{withID("2"), 100 * time.Second, true},
	} {
		if got := d.Seen(c.message, now.Add(c.after)); got != c.want {
			t.Errorf("step %d: got %v", i, got)
		}
	}
	if d.Forget(); d.Seen(withID("2"), now) {
		t.Error("it was not forgotten")
	}
}

func TestMemoryIsBounded(t *testing.T) {
	d, now := New("id", time.Hour), time.Now()
	const total = 2*generationSize + 10
	for i := range total {
		d.Seen(&connector.Message{ID: strconv.Itoa(i)}, now)
	}
	if size := len(d.young) + len(d.old); size > 2*generationSize || !d.Seen(&connector.Message{ID: strconv.Itoa(total - generationSize)}, now) {
		t.Errorf("it holds %d IDs, or lost a recent one", size)
	}
}
