// Package readme tests the README's program, built as a user builds it: in a
// module of its own.
package readme
