package acks

// A Rule says which holds a read's messages start with. Package ackplan chooses
// it, and docs/guarantees.md explains the rules under the same names.
type Rule string

const (
	// BundleRule takes Commit alone. Every write is in the read's own bundle.
	BundleRule Rule = "bundle rule"

	// CheckpointRule takes Commit too, for a runner that commits to a checkpoint.
	// That then holds what the writes behind a shuffle have yet to write.
	CheckpointRule Rule = "checkpoint rule"

	// WatermarkRule takes Commit and Watermark. It serves a runner that keeps
	// shuffled data only in memory, where Pub/Sub is the one durable store.
	WatermarkRule Rule = "watermark rule"
)
