// Package beamx tests the connector under Beam's own submission, without
// pipelines.Run. That keeps its settings in globals, so it needs a process of its own.
package beamx
