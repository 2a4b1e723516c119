package jobservice

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"
)

func TestPrismListensOnLoopbackOnly(t *testing.T) {
	fd, err := listenerOn(int(netip.MustParseAddrPort(embedded(t).endpoint).Port()))
	if err != nil {
		t.Fatal(err)
	}
	device, err := unix.GetsockoptString(fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE)
	if err != nil || device != "lo" {
		t.Errorf("the listener is bound to device %q (%v), want lo", device, err)
	}
}
