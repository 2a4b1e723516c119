package archive_test

import (
	"errors"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
	"github.com/apache/beam/sdks/v2/go/pkg/beam/register"

	"github.com/beampubsub/beampubsub/connector"
	"github.com/beampubsub/beampubsub/connector/archive"
	"github.com/beampubsub/beampubsub/pipelines"
)

func init() {
	register.Function1x1(toBalance)
	register.Function1x2(panicOn)
	beam.RegisterType(reflect.TypeFor[balance]())
}

// balance has a field that encoding/json writes only through its address.
type balance struct{ Cents big.Int }

func toBalance(cents int64) connector.Decoded[balance] {
	return connector.Decoded[balance]{Value: balance{*big.NewInt(cents)}, Message: connector.Message{ID: "m1"}}
}

func panicOn(text string) ([]byte, error) { panic(text) }

func TestJSONKeepsABigIntAndTheMessageOfADecoded(t *testing.T) {
	j := newJob(t)
	archive.Write(j.scope, j.dir, beam.ParDo(j.scope, toBalance, beam.Create(j.scope, int64(42))), archive.EncodeJSON())
	j.must(j.run())
	whole := func(line string) bool {
		return strings.HasPrefix(line, `{"Value":{"Cents":42},`) && strings.Contains(line, `"m1"`)
	}
	if lines, _ := linesIn(j.dir, ".ndjson"); !slices.ContainsFunc(lines, whole) {
		t.Errorf("got %q", lines)
	}
}

func TestAPanicInAnEncoderFailsTheJobAsAnErrorDoes(t *testing.T) {
	j := newJob(t)
	archive.Write(j.scope, j.dir, beam.Create(j.scope, "no price"), archive.Encode(panicOn))
	if err := j.run(); !errors.Is(err, pipelines.ErrPermanent) || !strings.Contains(err.Error(), "cannot encode") || !strings.Contains(err.Error(), "no price") {
		t.Errorf("got %v", err)
	}
}
