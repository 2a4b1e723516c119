package demo

import (
	"io"
	"testing"

	"github.com/beampubsub/beampubsub/pubsubtest"
)

func TestTallyTellsLossFromChangeAndRepetition(t *testing.T) {
	arrived := pubsubtest.Text("a", "a", "b", "stray")
	arrived[2].Attributes = map[string]string{"added": "x"}
	got := tallyOf(pubsubtest.Text("a", "b", "c"), arrived)
	if want := (tally{sent: 3, lost: 2, altered: 2, duplicates: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestDemoFailsIfAnOrderIsMissing(t *testing.T) {
	ps := pubsubtest.New(t, pubsubtest.Topic("shipping", "shipping-in"))
	ps.Publish("shipping", pubsubtest.Text("a")...)
	s := &story{out: io.Discard, server: ps.Server, shop: shop{sent: pubsubtest.Text("a", "b")}}
	if err := s.compare(t.Context()); err == nil {
		t.Error("no error")
	}
}
