package coders

import (
	"reflect"
	"strings"
	"testing"

	"github.com/apache/beam/sdks/v2/go/pkg/beam"
)

func init() { beam.RegisterFunction(namePlain) }

func namePlain(name string) (plain, error) { return plain{Name: name}, nil }

// elsewhere returns r as a worker in another process has it.
func elsewhere(r Ref) Ref {
	r.Key = "unknown"
	return r
}

func TestAnotherProcessFindsWhatIsRegisteredAndExplainsTheRest(t *testing.T) {
	text := reflect.TypeFor[string]()
	fn, err := elsewhere(RefTo(namePlain)).FindFunc(nil, text)
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := fn.(func(string) (plain, error))("a"); got.Name != "a" {
		t.Errorf("got %+v", got)
	}
	if got, err := elsewhere(RefTo(reflect.TypeFor[plain]())).FindType(); got != reflect.TypeFor[plain]() {
		t.Errorf("got %v, %v", got, err)
	}

	closure := RefTo(func(string) (plain, error) { return plain{Name: t.Name()}, nil })
	if _, err := closure.FindFunc(nil, text); err != nil {
		t.Errorf("in this process: %v", err)
	}
	if _, err := elsewhere(closure).FindFunc(nil, text); err == nil || !strings.Contains(err.Error(), "give a top-level function") {
		t.Errorf("a closure gave %v", err)
	}
	if _, err := elsewhere(RefTo(reflect.TypeFor[forgotten]())).FindType(); err == nil || !strings.Contains(err.Error(), "beam.RegisterType") {
		t.Errorf("a type that is not registered gave %v", err)
	}
}
