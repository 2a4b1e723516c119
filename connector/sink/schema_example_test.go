package sink_test

import (
	"fmt"
	"log"
	"reflect"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"

	"github.com/beampubsub/beampubsub/connector/sink"
	"github.com/beampubsub/beampubsub/pubsubtest"
)

type Refund struct {
	Cents int64 `avro:"cents"`
}

func init() { beam.RegisterType(reflect.TypeFor[Refund]()) }

func ExampleEncodeAvro() {
	ps, err := pubsubtest.Listen("127.0.0.1:0", pubsubtest.AvroTopic("refunds", pubsubtest.JSON,
		`{"type": "record", "name": "Refund", "fields": [
			{"name": "cents", "type": "long"}, {"name": "currency", "type": "string", "default": "EUR"}]}`, "refunds-sub"))
	if err != nil {
		log.Fatal(err)
	}
	defer ps.Close()

	p, s := beam.NewPipelineWithRoot()
	sink.Write(s, ps.Topic("refunds"), beam.Create(s, Refund{Cents: 250}), sink.EncodeAvro(), sink.Connect(ps.Connection()))
	run(p)

	fmt.Printf("%s\n", receive(ps, "refunds-sub").Data)
	// Output: {"cents":250,"currency":"EUR"}
}
