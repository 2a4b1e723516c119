package status

import (
	"math"
	"slices"
	"sync"
	"time"
)

// Read is what this process does with one subscription.
type Read struct {
	Subscription string `json:"subscription"`
	// Received and Acked count from the start of the process.
	Received          int64     `json:"received"`
	Acked             int64     `json:"acked"`
	ReceivedPerSecond float64   `json:"received_per_second"`
	AckedPerSecond    float64   `json:"acked_per_second"`
	Watermark         Watermark `json:"watermark"`
	Unacked           Unacked   `json:"unacked"`
}

// Watermark is how far a subscription has been read, in event time.
type Watermark struct {
	// Time is zero until there is a watermark.
	Time       time.Time `json:"time,omitzero"`
	LagSeconds float64   `json:"lag_seconds"`
	HeldBy     string    `json:"held_by"`
}

// Unacked are the messages whose leases this process keeps.
type Unacked struct {
	Messages int64     `json:"messages"`
	Oldest   time.Time `json:"oldest,omitzero"`
	Holds    []Hold    `json:"holds"`
}

// Hold is the unacked messages that wait for one thing. A message that waits for two is in both.
type Hold struct {
	Reason   string    `json:"reason"`
	WaitsFor string    `json:"waits_for"`
	Messages int64     `json:"messages"`
	Oldest   time.Time `json:"oldest"`
}

// AddRead adds one reader's view of a subscription. The readers of one subscription
// share its counters, so only their unacked messages are summed. The earliest watermark stands for all.
func (r *Report) AddRead(read Read) {
	unacked := read.Unacked
	i := slices.IndexFunc(r.Reads, func(other Read) bool { return other.Subscription == read.Subscription })
	if i < 0 {
		read.Unacked = Unacked{Holds: []Hold{}}
		i, r.Reads = len(r.Reads), append(r.Reads, read)
	}
	sum := &r.Reads[i]
	if read.Watermark.Time.Before(sum.Watermark.Time) {
		sum.Watermark = read.Watermark
	}
	if sum.Unacked.Messages == 0 || unacked.Messages > 0 && unacked.Oldest.Before(sum.Unacked.Oldest) {
		sum.Unacked.Oldest = unacked.Oldest
	}
	sum.Unacked.Messages += unacked.Messages
	for _, h := range unacked.Holds {
		j := slices.IndexFunc(sum.Unacked.Holds, func(other Hold) bool { return other.Reason == h.Reason })
		if j < 0 {
			sum.Unacked.Holds = append(sum.Unacked.Holds, h)
			continue
		}
		same := &sum.Unacked.Holds[j]
		if same.Messages += h.Messages; h.Oldest.Before(same.Oldest) {
			same.Oldest = h.Oldest
		}
	}
}

// rateSpan is the time over which a rate is taken.
const rateSpan = 10 * time.Second

// A Rate follows a counter. Its zero value is ready, and any goroutine may use it.
type Rate struct {
	mu      sync.Mutex
	samples []sample // Two a second at most. Only the first is older than rateSpan.
}

type sample struct {
	at    time.Time
	count int64
}

// Observe takes the counter's value, and returns by how much it has lately grown each second.
func (r *Rate) Observe(count int64, now time.Time) float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.samples) == 0 || now.Sub(r.samples[len(r.samples)-1].at) >= time.Second/2 {
		r.samples = append(r.samples, sample{now, count})
	}
	for len(r.samples) > 1 && now.Sub(r.samples[1].at) >= rateSpan {
		r.samples = r.samples[1:]
	}
	first := r.samples[0]
	return math.Round(10*float64(count-first.count)/max(now.Sub(first.at), time.Second).Seconds()) / 10
}
