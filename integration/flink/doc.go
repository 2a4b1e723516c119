// Package flink tests whole pipelines on a local Flink cluster, against Google's emulator.
//
// The tests take some minutes, and run only where BEAMPUBSUB_FLINK or CI is set:
//
//	BEAMPUBSUB_FLINK=1 go test ./integration/flink
package flink
