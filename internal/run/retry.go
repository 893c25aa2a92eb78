package run

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/group"
)

const (
	// MaxConflicts is how often one statement or transaction is tried.
	MaxConflicts = 12
	// maxBusy is how long to wait for a database's one writer.
	maxBusy = 10 * time.Second
	// maxResends covers the idle connections that a server's restart leaves dead.
	maxResends = 3
)

// explain turns a driver's error into ours. Commits says that the statement
// would have committed a write.
func (c Conn) explain(ctx context.Context, err error, commits bool) error {
	if err == nil && commits && c.pool.traits.Cancels {
		// A cancelled commit stops waiting for its standby, and still reports success.
		err = ctx.Err()
	}
	if err == nil {
		return nil
	}
	_, isFinal := err.(final) //nolint:errorlint // Each wraps last.
	err = c.pool.dialect.Scrub(err)
	class := c.Class(err)
	if deadline, ok := ctx.Deadline(); ok && errors.Is(err, os.ErrDeadlineExceeded) && time.Until(deadline) <= 0 {
		<-ctx.Done() // a dial has a timer of its own, which can fire first
	}
	if ended := ctx.Err(); ended != nil && !class.Answered() && !errors.Is(err, ended) {
		// Drivers and mocks have words of their own for a context that ended.
		err, class = fmt.Errorf("%w (%w)", ended, err), fault.Broken
	}
	// Cancelling only closes the socket, so the server may still commit.
	if commits && class == fault.Broken && !c.pool.traits.Embedded {
		return fault.Unknown(err)
	}
	if isFinal {
		return final{err}
	}
	return err
}

// retry runs try again for as long as that is safe and may help. Try says
// whether it may be sent again after a broken connection. In a transaction hardly
// anything may, because a deadlock has rolled all of it back.
func (c Conn) retry(ctx context.Context, try func() (resend bool, err error)) error {
	var began time.Time
	for attempt := 1; ; attempt++ {
		resend, err := try()
		if err == nil || errors.As(err, new(final)) {
			return err
		}
		again, class := false, c.Class(err)
		if c.inside() && class != fault.TableBusy {
			return err
		}
		if attempt == 1 {
			began = time.Now()
		}
		switch class {
		case fault.Crowded:
			c.pool.shed()
			fallthrough
		case fault.Conflict:
			again = attempt < MaxConflicts
		case fault.Busy, fault.TableBusy:
			again = time.Since(began) < maxBusy
		default:
			lost := class == fault.Broken || class == fault.Stale || errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone)
			again = lost && resend && attempt <= maxResends && ctx.Err() == nil && !c.pool.traits.OneConnection
		}
		if !again {
			return err
		}
		// Random, so that the two sides of a deadlock do not meet again.
		if !group.Sleep(ctx, rand.N(time.Millisecond<<min(attempt-1, 6)), nil) { //nolint:gosec // Jitter.
			return fmt.Errorf("%w (%w)", ctx.Err(), err)
		}
	}
}
