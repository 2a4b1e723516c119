// Package shapes is the oracle of the fault suite. It runs random pipelines through
// faults, merges their rows by the one rule, and demands the table that the input
// gives. docs/faults.md describes it.
package shapes
