package job

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/avro"

	"github.com/beampubsub/beampubsub/connector"
)

// A Step is what is done to each message on its way. With none it is only relayed.
type Step string

// The steps.
const (
	Call  Step = "call"  // a call that only waits
	Heavy Step = "heavy" // work for the CPU
	JSON  Step = "json"  // an order is decoded, changed and encoded
	Avro  Step = "avro"  // the same, between topics with a schema

	Insert Step = "insert" // a row in PostgreSQL, in place of a publish
)

// How long a call takes, and how many run at once.
const (
	CallTime        = 50 * time.Millisecond
	CallConcurrency = 1000
)

const heavyRounds = 2000

// Wait is the step Call.
func Wait(_ context.Context, m connector.Message) (connector.Message, error) {
	time.Sleep(CallTime)
	return m, nil
}

// Hash is the step Heavy.
func Hash(_ context.Context, m connector.Message) (connector.Message, error) {
	digest := sha256.Sum256(m.Data)
	for range heavyRounds {
		digest = sha256.Sum256(digest[:])
	}
	m.Data = digest[:]
	return m, nil
}

// Order takes about 256 bytes as JSON.
type Order struct {
	ID       string `json:"id" avro:"id"`
	Customer string `json:"customer" avro:"customer"`
	Paid     bool   `json:"paid" avro:"paid"`
	Items    []Item `json:"items" avro:"items"`
	Total    int64  `json:"total" avro:"total"`
}

// Item is a line of an Order.
type Item struct {
	Product  string `json:"product" avro:"product"`
	Quantity int64  `json:"quantity" avro:"quantity"`
	Cents    int64  `json:"cents" avro:"cents"`
}

// OrderDefinition is the Avro schema of an Order.
const OrderDefinition = `{"type": "record", "name": "Order", "fields": [
	{"name": "id", "type": "string"}, {"name": "customer", "type": "string"}, {"name": "paid", "type": "boolean"},
	{"name": "items", "type": {"type": "array", "items": {"type": "record", "name": "Item", "fields": [
		{"name": "product", "type": "string"}, {"name": "quantity", "type": "long"}, {"name": "cents", "type": "long"}]}}},
	{"name": "total", "type": "long"}]}`

var orderSchema = avro.MustParse(OrderDefinition)

func newOrder(i int, random *rand.Rand) Order {
	o := Order{ID: fmt.Sprintf("order-%08d", i), Customer: fmt.Sprintf("customer-%06d@example.com", random.IntN(1e6)), Paid: i%2 == 0}
	for range 3 {
		o.Items = append(o.Items, Item{fmt.Sprintf("product-%06d", random.IntN(1e6)), 1 + random.Int64N(9), random.Int64N(1e5)})
	}
	return o
}

// AddUp is the change that is made to an order.
func AddUp(o Order) Order {
	for _, item := range o.Items {
		o.Total += item.Quantity * item.Cents
	}
	return o
}

// Payload returns the data of the i-th message, which is random bytes unless the step decodes it.
func (s Step) Payload(i, size int) (data []byte, err error) {
	random := rand.New(rand.NewPCG(uint64(i), 0))
	switch s {
	case JSON:
		return json.Marshal(newOrder(i, random))
	case Avro:
		return orderSchema.Encode(newOrder(i, random))
	}
	data = make([]byte, size)
	for j := range data {
		data[j] = byte(random.Uint64())
	}
	return data, nil
}

// ByHand returns what the step makes of m, done without the connector. It leaves
// out the call's wait.
func (s Step) ByHand(m connector.Message) (connector.Message, error) {
	var o Order
	switch s {
	case Heavy:
		return Hash(context.Background(), m)
	case JSON:
		err1 := json.Unmarshal(m.Data, &o)
		data, err2 := json.Marshal(AddUp(o))
		return connector.Message{Data: data}, errors.Join(err1, err2)
	case Avro:
		_, err1 := orderSchema.Decode(m.Data, &o)
		data, err2 := orderSchema.Encode(AddUp(o))
		return connector.Message{Data: data}, errors.Join(err1, err2)
	}
	return m, nil
}
