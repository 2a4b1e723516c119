//go:build !linux

package transfer

import "os"

// watchPipe does nothing: only Linux tells a writer what a pipe still holds.
func (*output) watchPipe(*os.File) {}
