// Package shapes runs random pipelines through kills, stops, late messages and
// slow writes, and compares their rows with a plain model. docs/faults.md
// describes it.
package shapes
