// Package integration is the fault suite. It drives the real binary and real
// pipelines as black boxes, against pubsubtest and Google's emulator, and holds
// only tests.
//
//	go test ./integration                       # the slice that CI runs
//	go test ./integration -timeout 1h -v -long  # the long form
//
// docs/faults.md has the method and the figures.
package integration
