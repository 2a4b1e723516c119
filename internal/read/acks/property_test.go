package acks

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/core/graph/mtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/internal/testkit/broker"
)

var seeds = flag.Int("seeds", 60, "how many random schedules the property test runs")

// The test plays a reader and its steps at random, and judges the calls that reach the service.
func TestNoMessageIsAckedEarlyOrSettledTwiceOrForgotten(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := &witness{t: t, ordered: seed%2 == 1, readings: map[string]*reading{}, messageOf: map[string]string{}, settled: map[string]string{}}
			sub := &pubsubpb.Subscription{EnableMessageOrdering: w.ordered, EnableExactlyOnceDelivery: seed%3 == 0}
			withRig(t, sub, w.dialOptions(), func(r *rig) {
				p := &player{rig: r, witness: w, Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
				for range 150 {
					p.step()
				}
				p.finish()
			})
		})
	}
}

// A reading is one delivery that was put on a ticket.
type reading struct {
	ackID, message, id, key string
	holds                   int
	duplicate, failed       bool
	// before is the previous reading of its key, since the reader last started over.
	before *reading
}

func (r *reading) done() bool { return !r.duplicate && r.holds == 0 && !r.failed }

// A witness sees every delivery and every call.
type witness struct {
	t       *testing.T
	ordered bool

	mu        sync.Mutex
	all       []*reading
	readings  map[string]*reading // by ack ID
	messageOf map[string]string   // by ack ID
	settled   map[string]string   // by ack ID: "acking", "acked" or "nacked"
}

func (w *witness) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *witness) judgeAck(ackIDs []string) {
	for _, ackID := range ackIDs {
		if was := w.settled[ackID]; was == "nacked" || was == "acked" {
			w.t.Errorf("message %s is acked, and was %s before", w.messageOf[ackID], was)
		}
		w.settled[ackID] = "acking"
	}
	for _, ackID := range ackIDs {
		r := w.readings[ackID]
		if r == nil { // A copy that joined a ticket.
			if !slices.ContainsFunc(w.all, func(r *reading) bool { return r.message == w.messageOf[ackID] && r.holds == 0 && !r.failed }) {
				w.t.Errorf("a copy of message %s is acked before it", w.messageOf[ackID])
			}
			continue
		}
		switch {
		case r.holds > 0 || r.failed:
			w.t.Errorf("acked with a hold open or failed: %+v", r)
		case !slices.ContainsFunc(w.all, func(first *reading) bool { return first.id == r.id && first.done() }):
			w.t.Errorf("a duplicate is acked before its first copy: %+v", r)
		case w.ordered && r.before != nil && w.settled[r.before.ackID] == "":
			w.t.Errorf("acked ahead of its key: %+v", r)
		}
	}
}

func (w *witness) dialOptions() []grpc.DialOption {
	calls := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, call grpc.UnaryInvoker, options ...grpc.CallOption) error {
		acks, _ := request.(*pubsubpb.AcknowledgeRequest)
		w.locked(func() {
			w.judgeAck(acks.GetAckIds())
			if change, ok := request.(*pubsubpb.ModifyAckDeadlineRequest); ok && change.AckDeadlineSeconds == 0 {
				for _, ackID := range change.AckIds {
					if w.settled[ackID] != "" {
						w.t.Errorf("message %s is nacked, and was %s before", w.messageOf[ackID], w.settled[ackID])
					}
					w.settled[ackID] = "nacked"
				}
			}
		})
		err := call(ctx, method, request, reply, conn, options...)
		w.locked(func() {
			for i := 0; err == nil && i < len(acks.GetAckIds()); i++ {
				w.settled[acks.AckIds[i]] = "acked"
			}
		})
		return err
	}
	streams := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		for i, option := range options {
			if forced, ok := option.(grpc.ForceCodecV2CallOption); ok {
				options[i] = grpc.ForceCodecV2(labelling{forced.CodecV2, w})
			}
		}
		return open(ctx, desc, conn, method, options...)
	}
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(calls), grpc.WithChainStreamInterceptor(streams)}
}

// labelling puts each delivery's ack ID in an attribute.
type labelling struct {
	encoding.CodecV2
	*witness
}

func (l labelling) Unmarshal(data mem.BufferSlice, v any) error {
	var response pubsubpb.StreamingPullResponse
	if err := proto.Unmarshal(data.Materialize(), &response); err != nil {
		return err
	}
	for _, received := range response.ReceivedMessages {
		received.Message.Attributes["ack"] = received.AckId
		l.locked(func() { l.messageOf[received.AckId] = received.Message.MessageId })
	}
	labelled, err := proto.Marshal(&response)
	if err != nil {
		return err
	}
	return l.CodecV2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(labelled)}, v)
}

// work is a hold, and the readings that it must keep from being acked.
type work struct {
	hold   *Hold
	due    mtime.Time
	covers []*reading
}

type player struct {
	*rig
	*witness
	*rand.Rand

	ids                int
	open, calls, timed []work
	dues               Dues
	watermark          mtime.Time
	latest             map[string]*reading // by ordering key
	fault              *broker.Fault
	// calm makes turns that take no hold but their commit.
	calm bool
}

func (p *player) begin(hold *Hold, covers ...*reading) work {
	p.locked(func() {
		for _, r := range covers {
			r.holds++
		}
	})
	return work{hold: hold, covers: slices.Clone(covers)}
}

func (p *player) note(w work, safe bool) {
	p.locked(func() {
		for _, r := range w.covers {
			r.holds, r.failed = r.holds-1, r.failed || !safe
		}
	})
}

func (p *player) pick(from *[]work) work {
	i := p.IntN(len(*from))
	w := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return w
}

func (p *player) step() {
	switch luck := p.IntN(100); {
	case luck < 20:
		p.publish()
	case luck < 45:
		p.turn()
	case luck < 78 && len(p.open) > 0:
		p.end(luck > 46)
	case luck < 85:
		p.moveWatermark(mtime.Time(p.IntN(3)))
	case luck < 88:
		p.broker.ExpireLeases("")
	case luck < 89:
		p.startOver()
	case luck < 95:
		p.heal()
		if rules := []broker.Rule{{Refuse: codes.Unavailable}, {DropReply: true}}; luck < 92 {
			rule := rules[p.IntN(len(rules))]
			rule.Method = broker.Acknowledge
			p.fault = p.broker.Inject(rule)
		}
	default:
		p.pass(time.Duration(p.IntN(15)) * time.Second)
	}
	p.pass(10 * time.Millisecond)
}

func (p *player) end(safe bool) {
	w := p.pick(&p.open)
	p.note(w, safe)
	w.hold.End(safe)
	w.hold.End(!safe) // Only the first end counts.
	w.hold.End(safe)
}

func (p *player) heal() {
	if p.fault != nil {
		p.fault.Heal()
	}
}

func (p *player) publish() {
	key := []string{"", "a", "b", "c"}[p.IntN(4)]
	messages := make([]connector.Message, 1+p.IntN([]int{3, 10, 2 * smallBatch}[p.IntN(3)]))
	for i := range messages {
		if p.IntN(5) > 0 {
			p.ids++
		}
		messages[i] = connector.Message{OrderingKey: key, Attributes: map[string]string{"id": fmt.Sprint(p.ids - p.IntN(2)*p.IntN(20))}}
	}
	p.must(p.broker.Publish(context.Background(), topic, messages...))
}

func (p *player) startOver() {
	p.StartOver()
	p.latest = nil
}

func (p *player) moveWatermark(by mtime.Time) {
	p.watermark += by
	p.timed = slices.DeleteFunc(p.timed, func(w work) bool {
		if w.due <= p.watermark {
			p.note(w, true)
		}
		return w.due <= p.watermark
	})
	p.dues.WrittenThrough(p.watermark)
}

// turn reads some batches, finishes some calls, and leaves its commit and its writes open.
func (p *player) turn() {
	if p.Failed() {
		p.startOver()
	}
	turn, commit, style := newTurn(), work{}, p.IntN(4)
	turn.OnTurnEnd(func(TurnEnd) error { return nil })
	for range 1 + p.IntN(4) {
		if !p.calm && len(p.open) > 0 && p.IntN(20) == 0 { // A write fails in mid-turn, and its messages come again.
			p.end(false)
			if batch := p.take(); len(batch.Messages) > 0 { // It opens a new stream.
				p.Refuse(batch)
			}
			p.pass(time.Second)
		}
		batch := p.take()
		if len(batch.Messages) == 0 {
			break
		}
		turn.BeginBatch(p.Ledger)
		for i := range len(batch.Messages) - p.IntN(2)*p.IntN(len(batch.Messages)) {
			m := &batch.Messages[i]
			turn.Next()
			r := p.enter(m, !turn.IsDuplicate(m, time.Now()))
			commit.covers = append(commit.covers, p.begin(nil, r).covers...)
			if r.duplicate || p.calm {
				continue
			}
			if turn.Announce(m, 0); style&1 != 0 && p.IntN(4) > 0 {
				p.calls = append(p.calls, p.begin(turn.HoldForCall(Step{}, *m, 0), r))
			}
			if style&2 != 0 {
				timed := p.begin(nil, r)
				timed.due = p.watermark + mtime.Time(1+p.IntN(2)*p.IntN(3))
				p.timed = append(p.timed, timed)
				turn.DueAt(timed.due)
			}
		}
		turn.EndBatch(batch)
	}
	for len(p.calls) > 0 && (p.calm || p.IntN(30) > 0) {
		call := p.pick(&p.calls)
		commit.covers = append(commit.covers, call.covers...) // The commit takes the call's place.
		turn.FinishCall(call.hold)
	}
	p.dues.Add(turn)
	for _, reason := range []Reason{Publish, File} {
		if !p.calm && p.IntN(3) == 0 {
			p.open = append(p.open, p.begin(turn.Hold(reason), commit.covers...))
		}
	}
	commit.hold = turn.commit
	p.open = append(p.open, commit)
}

func (p *player) enter(m *connector.Message, emitted bool) *reading {
	r := &reading{ackID: m.Attributes["ack"], message: m.ID, id: m.Attributes["id"], key: m.OrderingKey, duplicate: !emitted}
	if p.latest == nil {
		p.latest = map[string]*reading{}
	}
	if r.key != "" {
		r.before, p.latest[r.key] = p.latest[r.key], r
	}
	p.locked(func() { p.all, p.readings[r.ackID] = append(p.all, r), r })
	return r
}

// finish lets all work succeed, after which nothing may be left.
func (p *player) finish() {
	p.heal()
	p.calm = true
	for round := 0; round == 0 || p.stats().Backlog > 0 || len(p.tickets) > 0; round++ {
		if round == 500 {
			p.rig.t.Fatalf("%d tickets are left, and %+v", len(p.tickets), p.stats())
		}
		p.turn()
		p.moveWatermark(3)
		for len(p.open) > 0 {
			w := p.pick(&p.open)
			p.note(w, true)
			w.hold.Release()
		}
		p.pass(time.Second)
	}
	p.locked(func() {
		for _, r := range p.all {
			if p.settled[r.ackID] == "" {
				p.rig.t.Errorf("neither acked nor nacked: %+v", r)
			}
		}
		if len(p.all) == 0 {
			p.rig.t.Error("nothing was read")
		}
	})
}
