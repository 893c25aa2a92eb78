package fault

import (
	"context"
	"errors"
	"io"
	"net"
)

// Class is what a failed statement means for its caller.
type Class int

const (
	// Other is a failure that applied nothing and that is not down to the
	// statement, such as a refused connection.
	Other Class = iota
	// Refused is a statement that the server answered with an error.
	Refused
	// Conflict is a transaction that lost a race, such as a deadlock. It may run again.
	Conflict
	// Busy is a database whose one writer is somebody else. It may run again.
	Busy
	// TableBusy is Busy that may run again even in a transaction, which it leaves as it was.
	TableBusy
	// Held is a statement that needs a row which another transaction holds.
	Held
	// Crowded is a server with no room for another prepared statement.
	Crowded
	// Stale is a connection that the server had closed before the statement came, so nothing was applied.
	Stale
	// Broken is a statement that was cut off. Nobody knows if it was applied.
	Broken
)

// Answered reports whether the server itself turned the statement down, so
// that nothing was applied and the connection is sound.
func (c Class) Answered() bool { return c != Other && c != Crowded && c != Stale && c != Broken }

// OfLink sorts an error that did not come from a server.
func OfLink(err error) Class {
	var network *net.OpError
	if errors.As(err, &network) {
		if network.Op == "dial" {
			return Other
		}
		return Broken
	}
	for _, cut := range []error{io.EOF, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, cut) {
			return Broken
		}
	}
	return Other
}
