package integration

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/beampubsub/beampubsub/connector"
)

// A payload is its message's number, a checksum and filler.
const (
	numberBytes = 8
	headerBytes = numberBytes + 4
	// tagAttribute repeats the header, for count, which reads no payload.
	tagAttribute = "tag"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	filler     = func() []byte {
		noise := make([]byte, 128<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		return noise
	}()
)

// stationery says what the message with each number looks like.
type stationery struct {
	Bytes int
	// Keys is the number of ordering keys, which messages take in turn.
	Keys int
	// Salt keeps one ledger from accepting another's messages.
	Salt uint32
}

func (s stationery) checksum(data []byte) uint32 {
	return crc32.Update(crc32.Update(s.Salt, castagnoli, data[:numberBytes]), castagnoli, data[headerBytes:])
}

func (s stationery) tag(n int) string {
	return fmt.Sprintf("%d/%x", n, crc32.Update(s.Salt, castagnoli, []byte(strconv.Itoa(n))))
}

func (s stationery) key(n int) string {
	if s.Keys == 0 {
		return ""
	}
	return "clé-" + strconv.Itoa(n%s.Keys)
}

func (s stationery) message(n int) connector.Message {
	offset := n * 7919 % (len(filler) - s.Bytes)
	data := slices.Clone(filler[offset : offset+s.Bytes])
	binary.BigEndian.PutUint64(data, uint64(n))
	binary.BigEndian.PutUint32(data[numberBytes:], s.checksum(data))
	return connector.Message{Data: data, Attributes: map[string]string{tagAttribute: s.tag(n)}, OrderingKey: s.key(n)}
}

// balance is a ledger's verdict.
type balance struct {
	Sent, Lost, Corrupt, Duplicated int
	// OutOfOrder counts arrivals whose predecessor in the key had never arrived.
	// A redelivery may repeat a key's messages, but may not skip one.
	OutOfOrder int
}

func (b *balance) add(o balance) {
	*b = balance{b.Sent + o.Sent, b.Lost + o.Lost, b.Corrupt + o.Corrupt, b.Duplicated + o.Duplicated, b.OutOfOrder + o.OutOfOrder}
}

// ledger numbers the messages that are sent, and accounts for what arrives.
type ledger struct {
	stationery

	mu      sync.Mutex
	arrived []bool
	totals  balance
}

// issue returns the numbers of the next n messages, which are lost until they arrive.
func (l *ledger) issue(n int) (numbers []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range n {
		numbers = append(numbers, len(l.arrived))
		l.arrived = append(l.arrived, false)
	}
	l.totals.Sent += n
	l.totals.Lost += n
	return numbers
}

// enterCopy accounts for a message that should be as it was sent.
func (l *ledger) enterCopy(m connector.Message) {
	n := -1
	if len(m.Data) == l.Bytes && binary.BigEndian.Uint32(m.Data[numberBytes:]) == l.checksum(m.Data) {
		n = int(binary.BigEndian.Uint64(m.Data))
	}
	if m.OrderingKey != l.key(n) || len(m.Attributes) != 1 || m.Attributes[tagAttribute] != l.tag(n) {
		n = -1
	}
	l.enter(n, 1)
}

// enterCount accounts for a row of a count by tagAttribute.
func (l *ledger) enterCount(tag string, count int) {
	var n int
	if _, err := fmt.Sscanf(tag, "%d/", &n); err != nil || tag != l.tag(n) {
		n = -1
	}
	l.enter(n, count)
}

func (l *ledger) enter(n, copies int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n < 0 || n >= len(l.arrived) || copies < 1 {
		l.totals.Corrupt++
		return
	}
	if l.Keys > 0 && n >= l.Keys && !l.arrived[n-l.Keys] {
		l.totals.OutOfOrder++
	}
	if !l.arrived[n] {
		l.arrived[n] = true
		l.totals.Lost--
		copies--
	}
	l.totals.Duplicated += copies
}

func (l *ledger) balance() balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.totals
}

// missing returns the numbers that have not arrived, in order.
func (l *ledger) missing() (numbers []int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n, arrived := range l.arrived {
		if !arrived {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// requireWhole fails unless every message has arrived intact.
func (l *ledger) requireWhole(t testing.TB) balance {
	t.Helper()
	b := l.balance()
	if b.Corrupt > 0 {
		t.Fatalf("messages were corrupted: %+v", b)
	}
	if missing := l.missing(); len(missing) > 0 {
		t.Fatalf("messages were lost: %+v, the first being %v", b, missing[:min(len(missing), 10)])
	}
	return b
}

func TestLedgerSeesEachKindOfHarm(t *testing.T) {
	l := &ledger{stationery: stationery{Bytes: 64, Keys: 2, Salt: 1}}
	l.issue(8)
	for _, n := range []int{0, 1, 1, 4, 2, 3} {
		l.enterCopy(l.message(n))
	}
	for _, harm := range []func(*connector.Message){
		func(m *connector.Message) { m.Data[63] ^= 1 },
		func(m *connector.Message) { m.Data[7] = 7 },
		func(m *connector.Message) { m.Data = m.Data[:5] },
		func(m *connector.Message) { m.OrderingKey = "" },
		func(m *connector.Message) { m.Attributes["extra"] = "" },
		func(m *connector.Message) { maps.Copy(m.Attributes, l.message(7).Attributes) },
		func(m *connector.Message) { *m = l.message(8) },
		func(m *connector.Message) { m.Data = stationery{Bytes: 64, Salt: 2}.message(5).Data },
	} {
		m := l.message(5)
		harm(&m)
		l.enterCopy(m)
	}
	l.enterCount(l.tag(6), 3)
	l.enterCount("7/0", 1)

	if got, want := l.balance(), (balance{Sent: 8, Lost: 2, Corrupt: 9, Duplicated: 3, OutOfOrder: 1}); got != want {
		t.Errorf("the balance is %+v, want %+v", got, want)
	}
	if got := l.missing(); !slices.Equal(got, []int{5, 7}) {
		t.Errorf("missing %v, want 5 and 7", got)
	}
}
