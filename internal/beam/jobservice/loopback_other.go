//go:build !linux

package jobservice

import "errors"

func confineToLoopback(int) error {
	return errors.New("only Linux can confine a listener that is already open")
}
