// Package acks decides when each message is acked, and when it is handed back.
//
// Messages that have been read are on a [Ticket]. Whoever has unfinished work on
// them takes a [Hold], and names the [Reason]. Then:
//
//  1. A message is acked when its last hold is released.
//  2. A duplicate also waits for its first copy, and on an ordered subscription a
//     message waits for the earlier ones of its key.
//  3. A hold that fails hands back its tickets and all later ones, which may depend
//     on them by the rule above. Earlier ones go on, until the reader starts over.
//  4. A ticket ends when the service has answered its acks. Its leases are kept
//     until then, and a message that comes again meanwhile is not read again.
//
// ticket.go has the first two rules, and ledger.go the others. In a pipeline, a
// [Turn] takes the holds that the read's [Rule] names, and steps add theirs through
// a [Bundle]. Package worker reports when the runner has committed a bundle.
//
// The subscriber itself hands back only what was never read, and what is left when it closes.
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
