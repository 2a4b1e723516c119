package broker

import (
	"container/heap"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"
	"time"
)

// lease is one delivery of a message.
type lease struct {
	message
	leaseID  uint64
	deadline int64 // Unix nanoseconds.
	position int   // In leases.byDeadline.
	holder   *puller
	lane     *lane // Nil unless the message is ordered.
	acked    bool
}

// An ack ID is a lease's ID in hexadecimal, padded to the size of the service's.
const (
	ackIDBytes  = 176
	ackIDDigits = 16
)

var ackIDPadding = strings.Repeat("RVNEUAYW", (ackIDBytes-ackIDDigits)/8)

func appendAckID(wire []byte, leaseID uint64) []byte {
	var id [8]byte
	binary.BigEndian.PutUint64(id[:], leaseID)
	return append(hex.AppendEncode(wire, id[:]), ackIDPadding...)
}

func parseAckID(ackID string) (leaseID uint64, ok bool) {
	if len(ackID) != ackIDBytes || ackID[ackIDDigits:] != ackIDPadding {
		return 0, false
	}
	leaseID, err := strconv.ParseUint(ackID[:ackIDDigits], 16, 64)
	return leaseID, err == nil
}

// leases is the set of a subscription's running leases.
type leases struct {
	byID       map[uint64]*lease
	byDeadline deadlineHeap
}

func (ls *leases) add(l *lease) {
	if ls.byID == nil {
		ls.byID = map[uint64]*lease{}
	}
	ls.byID[l.leaseID] = l
	heap.Push(&ls.byDeadline, l)
	l.holder.messages++
	l.holder.bytes += int64(len(l.wire))
}

func (ls *leases) remove(l *lease) {
	delete(ls.byID, l.leaseID)
	heap.Remove(&ls.byDeadline, l.position)
	l.holder.messages--
	l.holder.bytes -= int64(len(l.wire))
}

func (ls *leases) extend(l *lease, deadline int64) {
	l.deadline = deadline
	heap.Fix(&ls.byDeadline, l.position)
}

// earliest returns the lease that ends first, or nil.
func (ls *leases) earliest() *lease {
	if len(ls.byDeadline) == 0 {
		return nil
	}
	return ls.byDeadline[0]
}

func deadlineIn(seconds int32) int64 {
	return time.Now().Add(time.Duration(seconds) * time.Second).UnixNano()
}

type deadlineHeap []*lease

func (h deadlineHeap) Len() int           { return len(h) }
func (h deadlineHeap) Less(i, j int) bool { return h[i].deadline < h[j].deadline }

func (h deadlineHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i, j
}

func (h *deadlineHeap) Push(item any) {
	l := item.(*lease)
	l.position = len(*h)
	*h = append(*h, l)
}

func (h *deadlineHeap) Pop() any {
	last := len(*h) - 1
	l := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return l
}
