// Package ackplan reads a pipeline's graph, and works out when each message is
// safe to ack. It refuses a graph for which there is no such time, or whose
// results the runner would get wrong.
package ackplan

import "github.com/beampubsub/beampubsub/internal/beam/runner"

// A Rule says when a read's messages are acked. docs/guarantees.md explains the
// rules under the same names.
type Rule string

const (
	// BundleRule acks a message when the bundle that emitted it has ended. Every
	// write is in that bundle, and so has finished too.
	BundleRule Rule = "bundle rule"

	// WatermarkRule acks a message when the watermark of every write has passed
	// the last window that holds it. It serves a runner that keeps shuffled data
	// only in memory, where Pub/Sub is the one durable store.
	WatermarkRule Rule = "watermark rule"

	// ReceiptRule is the watermark rule as the user wires it, with
	// source.AckAfter. On Flink the ack then waits for the next checkpoint,
	// because a failed bundle releases the watermark just before its task dies.
	ReceiptRule Rule = "receipt rule"

	// CheckpointRule acks a message when a completed checkpoint is sure to hold
	// the output of its bundle: one checkpoint after the bundle was finalized.
	CheckpointRule Rule = "checkpoint rule"
)

// ruleFor chooses a read's rule. writesLater says that some write runs in a
// later bundle than the read's own.
//
// Package worker carries out the bundle and checkpoint rules, and tells them
// apart by whether a bundle gave the runner anything to keep. Package source
// carries out the other two.
func ruleFor(r runner.Traits, read Read, writesLater bool) Rule {
	switch {
	case r.CommitsToMemory && (writesLater || read.WithReceipts):
		return WatermarkRule
	case read.WithReceipts:
		return ReceiptRule
	case writesLater:
		return CheckpointRule
	default:
		return BundleRule
	}
}
