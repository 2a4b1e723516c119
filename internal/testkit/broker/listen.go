package broker

import (
	"net"
	"sync"
)

// listening maps the address of each Listen to its front, until it is closed.
var listening sync.Map

// Listen serves on a TCP address, whose port may be 0, and returns the address
// that it got.
func (f *Front) Listen(address string) (string, error) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	address = l.Addr().String()
	listening.Store(address, f)
	f.Serve(unlisting{l, f})
	return address, nil
}

type unlisting struct {
	net.Listener
	front *Front
}

func (l unlisting) Close() error {
	listening.CompareAndDelete(l.Addr().String(), l.front)
	return l.Listener.Close()
}

// FrontAt returns the front that listens on address in this process, or nil. It
// lets this module's tests reach what package pubsubtest does not export.
func FrontAt(address string) *Front {
	value, _ := listening.Load(address)
	f, _ := value.(*Front)
	return f
}

// At is [FrontAt] for the in-memory broker. It is nil for any other backend.
func At(address string) *Broker {
	f := FrontAt(address)
	if f == nil {
		return nil
	}
	m, _ := f.backend.(memory)
	return m.Broker
}
