package outage

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Package calls tests the guard under traffic.

type sqlState string

func (s sqlState) Error() string    { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string { return string(s) }

func TestAMessageAloneIsBlamedUnlessItsErrorNamesTheDependency(t *testing.T) {
	for err, wantBlamed := range map[error]bool{
		errors.New("no"):                         true,
		&UnavailableError{errors.New("503")}:     false,
		sqlState("23514"):                        true,
		sqlState("57014"):                        true, // Its own statement may be the slow one.
		status.Error(codes.InvalidArgument, "?"): true,
		sqlState("57P01"):                        false,
		sqlState("42P01"):                        false,
		status.Error(codes.Unavailable, "?"):     false,
		ErrNotReady:                              false,

		&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}: false,
	} {
		var g Guard
		var r Record
		start, patience, after := time.Unix(1e9, 0), Patience{Retries: 1, For: time.Minute}, time.Duration(0)
		for after < time.Hour && g.Failed(&r, patience, fmt.Errorf("wrapped: %w", err), start.Add(after), start.Add(after)) != Blamed {
			after += time.Second
		}
		if wantBlamed && after != time.Minute || !wantBlamed && after != time.Hour {
			t.Errorf("with %q it went unblamed for %v", err, after)
		}
	}
}
