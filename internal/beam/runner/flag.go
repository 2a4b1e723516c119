package runner

import (
	"flag"
	"strings"
)

// Flag returns the [Name] in Beam's --runner flag. It is empty if the flag is not set.
//
// Importing Beam's flag would define it, which panics in a program that has its
// own flag of that name. So the flag is looked up, and known as Beam's by its
// help text.
func Flag() string {
	f := flag.Lookup("runner")
	if f == nil || f.Usage != "Pipeline runner." {
		return ""
	}
	return Name(f.Value.String())
}

// Name returns a runner's name in lower case, and without the ending that "DataflowRunner" has.
func Name(given string) string { return strings.TrimSuffix(strings.ToLower(given), "runner") }

// IsDataflow reports whether beamx.Run would submit to Dataflow.
func IsDataflow() bool { return Flag() == "dataflow" }

// MayBeDataflow reports whether a program that names no runner has the flag
// that only Dataflow needs, as one that calls dataflow.Execute does.
func MayBeDataflow() bool {
	staging := flag.Lookup("staging_location")
	return Flag() == "" && staging != nil && staging.Value.String() != ""
}
