package outage

import (
	"database/sql/driver"
	"errors"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// ErrNotReady is in the error of a dependency that no message can use yet.
var ErrNotReady = errors.New("has not loaded its table")

// UnavailableError is an error that its function has marked as the dependency's.
type UnavailableError struct{ Err error }

func (e *UnavailableError) Error() string { return e.Err.Error() }
func (e *UnavailableError) Unwrap() error { return e.Err }

// sqlError is what the drivers for PostgreSQL return.
type sqlError interface {
	error
	SQLState() string
}

// databaseStates begin the SQLSTATEs that no value can cause: a lost connection, a read-only
// replica, a wrong password, database or table, a lack of resources, a shutdown, and a broken disk.
var databaseStates = []string{"08", "25", "28", "3D", "42", "53", "57P", "58"}

// namesDependency reports whether err says by itself that the fault is not the message's.
func namesDependency(err error) bool {
	if _, marked := errors.AsType[*UnavailableError](err); marked {
		return true
	}
	if refused, ok := errors.AsType[sqlError](err); ok {
		return slices.ContainsFunc(databaseStates, func(class string) bool { return strings.HasPrefix(refused.SQLState(), class) })
	}
	_, network := errors.AsType[*net.OpError](err)
	_, name := errors.AsType[*net.DNSError](err)
	return network || name || errors.Is(err, driver.ErrBadConn) || errors.Is(err, ErrNotReady) || status.Code(err) == codes.Unavailable
}
