package broker

// queue is a double-ended queue in a ring that shrinks as it empties.
type queue[T any] struct {
	ring       []T // Its length is zero or a power of two.
	head, size int
}

const smallestRing = 4

func (q *queue[T]) at(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

func (q *queue[T]) pushBack(item T) {
	q.grow()
	*q.at(q.size - 1) = item
}

func (q *queue[T]) pushFront(item T) {
	q.grow()
	q.head = (q.head - 1) & (len(q.ring) - 1)
	*q.at(0) = item
}

func (q *queue[T]) popFront() T {
	var item T
	item, *q.at(0) = *q.at(0), item
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.size--
	if len(q.ring) > smallestRing && q.size <= len(q.ring)/4 {
		q.resize(len(q.ring) / 2)
	}
	return item
}

func (q *queue[T]) appendTo(items []T) []T {
	for i := range q.size {
		items = append(items, *q.at(i))
	}
	return items
}

func (q *queue[T]) grow() {
	if q.size == len(q.ring) {
		q.resize(max(smallestRing, 2*q.size))
	}
	q.size++
}

func (q *queue[T]) resize(capacity int) {
	q.ring, q.head = q.appendTo(make([]T, 0, capacity))[:capacity], 0
}
