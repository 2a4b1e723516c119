package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/beampubsub/beampubsub/internal/testkit/testbinary"
)

func TestEmulatorTakesASchemaFileAndServesREST(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "order.proto")
	if err := os.WriteFile(path, []byte("\uFEFFsyntax = \"proto3\";\r\nmessage Order { int64 n = 1; }\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	emulator := testbinary.Start(t, "emulator", "--listen", "127.0.0.1:0", "--project", "shop",
		"--create", "orders:orders-in", "--schema", "orders:"+path, "--schema-encoding", "json")
	url := "http://" + emulator.AwaitStderr(`address=(\S+)`)[1] + "/v1/projects/shop/topics/orders:publish"
	// {"n":1} and {"m":1}, in base64.
	for data, want := range map[string]int{"eyJuIjoxfQ==": http.StatusOK, "eyJtIjoxfQ==": http.StatusBadRequest} {
		response, err := http.Post(url, "application/json", strings.NewReader(`{"messages": [{"data": "`+data+`"}]}`))
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("%s: got %s, want %d", data, response.Status, want)
		}
	}
}
