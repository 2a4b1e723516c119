package dial

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/beampubsub/beampubsub/connector"
)

// Resolve checks c, and fills a zero c from PUBSUB_EMULATOR_HOST. Call it when
// a pipeline is built and never on a worker, whose environment may differ.
func Resolve(c connector.Connection) (connector.Connection, error) {
	origin := "the emulator address"
	if c == (connector.Connection{}) {
		c.Emulator, origin = strings.TrimSpace(os.Getenv("PUBSUB_EMULATOR_HOST")), "PUBSUB_EMULATOR_HOST"
	}
	switch {
	case c.Emulator != "" && (c.Endpoint != "" || c.CredentialsFile != ""):
		return c, errors.New("an emulator takes no endpoint and no credentials file: give one or the other")
	case c.Emulator != "":
		return c, checkAddress(origin, c.Emulator, "127.0.0.1:8085")
	case c.Endpoint != "":
		if !strings.Contains(c.Endpoint, ":") {
			c.Endpoint += ":443"
		}
		return c, checkAddress("the endpoint", c.Endpoint, "europe-west1-pubsub.googleapis.com:443")
	}
	return c, nil
}

func checkAddress(what, address, example string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' }) {
		return fmt.Errorf("%s is %.300q: write HOST:PORT, as in %s", what, address, example)
	}
	return nil
}
