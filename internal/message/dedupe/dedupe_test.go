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
		first   int64 // 0 if it is new
	}{
		{withID("1"), 0, 0},
		{&connector.Message{ID: "1"}, 0, 0},
		{&connector.Message{ID: "1"}, 0, 2},
		{withID("2"), 50 * time.Second, 0},
		{withID("1"), time.Minute, 1},
		{withID("1"), 61 * time.Second, 0},
		{withID("2"), 100 * time.Second, 4},
	} {
		if got, seen := d.Seen(c.message, int64(i+1), now.Add(c.after)); got != c.first || seen != (got > 0) {
			t.Errorf("step %d: got %v", i, got)
		}
	}
	d.Forget()
	if _, seen := d.Seen(withID("2"), 0, now); seen {
		t.Error("it was not forgotten")
	}
}

func TestMemoryIsBounded(t *testing.T) {
	d, now := New("id", time.Hour), time.Now()
	const total = 2*generationSize + 10
	for i := range total {
		d.Seen(&connector.Message{ID: strconv.Itoa(i)}, 0, now)
	}
	_, seen := d.Seen(&connector.Message{ID: strconv.Itoa(total - generationSize)}, 0, now)
	if size := len(d.young) + len(d.old); size > 2*generationSize || !seen {
		t.Errorf("it holds %d IDs, or lost a recent one", size)
	}
}
