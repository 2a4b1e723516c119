//go:build !linux

package transfer

import "os"

// Only Linux tells a writer what its reader has not taken, and lets it read a
// file that was opened for writing alone. Elsewhere these checks are left out.

func (*output) watchPipe(*os.File) {}

func (*output) watchSocket(*os.File) error { return nil }

func wasClosed(*os.File, os.FileInfo) bool { return false }

func endLastLine(*os.File, func([]byte) bool) error { return nil }

func lock(*os.File) (unlock func()) { return func() {} }
