package demo

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

// shop places 500 orders a second.
type shop struct {
	server *pubsubtest.Server
	// sent may be read once the shop has closed.
	sent []connector.Message
}

func (s *shop) open(ctx context.Context) (closeShop func() error) {
	opened, cancel := context.WithCancel(ctx)
	var selling errgroup.Group
	selling.Go(func() error {
		for tick := time.Tick(20 * time.Millisecond); opened.Err() == nil; <-tick {
			first := len(s.sent)
			for n := first + 1; n <= first+10; n++ {
				s.sent = append(s.sent, connector.Message{
					Data:       fmt.Appendf(nil, `{"order":%d,"cents":%d}`, n, 500+n*37%9500),
					Attributes: map[string]string{"order": strconv.Itoa(n)},
				})
			}
			if err := s.server.Send(ctx, "orders", s.sent[first:]...); err != nil {
				return err
			}
		}
		return nil
	})
	return func() error {
		cancel()
		return selling.Wait()
	}
}

// tally compares what arrived with what was sent.
type tally struct{ sent, lost, altered, duplicates int }

func tallyOf(sent, arrived []connector.Message) tally {
	t := tally{sent: len(sent), lost: len(sent)}
	originals, seen := map[string]connector.Message{}, map[string]bool{}
	for _, m := range sent {
		originals[string(m.Data)] = m
	}
	for _, m := range arrived {
		original, known := originals[string(m.Data)]
		switch {
		case !known || !maps.Equal(m.Attributes, original.Attributes) || m.OrderingKey != original.OrderingKey:
			t.altered++
		case seen[string(m.Data)]:
			t.duplicates++
		default:
			seen[string(m.Data)] = true
			t.lost--
		}
	}
	return t
}
