package run

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Conn is where one call's statements go: a pool, the caller's transaction, or
// a transaction of the plugin's own.
type Conn struct {
	pool       *pool
	slot       *slot         // nil if each statement reserves its own
	tx         gorm.ConnPool // the caller's
	session    *session
	config     *gorm.Config // whose logger and callbacks see statements, or nil
	background bool
	table      string
	*Limits
}

// InTx reports whether statements run in the caller's transaction.
func (c Conn) InTx() bool { return c.tx != nil }

// Background reports whether the plugin does this work unasked.
func (c Conn) Background() bool { return c.background }

// Pool is equal for any two Conns on one pool.
func (c Conn) Pool() *sql.DB { return c.pool.db }

// Traits returns the engine's.
func (c Conn) Traits() Traits { return c.pool.traits }

// Class sorts an error, which is not nil.
func (c Conn) Class(err error) fault.Class { return c.pool.dialect.Classify(err) }

// Direct reports whether a write may be a plain statement, which waits for a
// held row without the limits that Tx sets.
func (c Conn) Direct() bool { return c.InTx() || (c.slot != nil && c.slot.use == Direct) }

// MayWait reports whether a statement may wait in the server for a held row.
func (c Conn) MayWait() bool { return c.Direct() || (c.slot != nil && c.slot.use == Patient) }

// Reserve waits for the right to use one connection. Release must follow.
func (c Conn) Reserve(ctx context.Context, use Use) (_ Conn, err error) {
	if err = c.CheckNesting(use >= Renewal); err == nil {
		c.slot, err = c.pool.reserve(ctx, use)
	}
	return c, err
}

// TryReserve is Reserve that does not wait.
func (c Conn) TryReserve(use Use) (_ Conn, ok bool) {
	c.slot, _ = c.pool.take(use, false)
	return c, c.slot != nil
}

// Release undoes Reserve.
func (c Conn) Release() { c.slot.release() }

// Result is what a write reports.
type Result struct{ Affected, InsertID int64 }

// Exec runs a write.
func (c Conn) Exec(ctx context.Context, st Stmt) (result Result, err error) {
	st.Writes = true
	err = c.run(ctx, st, func(ctx context.Context, to target) (int64, error) {
		var reply sql.Result
		err := c.pool.heed(ctx, func(handOver) (err error) {
			reply, err = to.exec(ctx)
			return err
		})
		if err == nil {
			result.InsertID, _ = reply.LastInsertId() // not every driver has one
			result.Affected, err = reply.RowsAffected()
		}
		return result.Affected, err
	})
	return result, err
}

// Each runs a query, and calls scan for each row.
func (c Conn) Each(ctx context.Context, st Stmt, scan func(*sql.Rows) error) error {
	return c.each(ctx, st, nil, scan)
}

// each can run a read again that failed after some rows, if it has a way to forget them.
func (c Conn) each(ctx context.Context, st Stmt, forget func(), scan func(*sql.Rows) error) error {
	return c.run(ctx, st, func(ctx context.Context, to target) (int64, error) {
		var n int64
		err := c.pool.heed(ctx, func(hand handOver) error {
			return to.each(ctx, func(rows *sql.Rows) (err error) {
				if !hand(func() { n++; err = scan(rows) }) {
					return ctx.Err()
				}
				return err
			})
		})
		if err != nil && n > 0 && !c.inside() {
			if forget == nil || st.Writes {
				return n, final{err}
			}
			forget()
		}
		return n, err
	})
}

// Row runs a query of at most one row.
func (c Conn) Row(ctx context.Context, st Stmt, dest ...any) (found bool, err error) {
	err = c.each(ctx, st, func() { found = false }, func(rows *sql.Rows) error {
		found = true
		return rows.Scan(dest...)
	})
	return found && err == nil, err
}

// Collect runs a query, and returns what scan makes of each row.
func Collect[T any](ctx context.Context, c Conn, st Stmt, scan func(*sql.Rows, *T) error) (all []T, err error) {
	err = c.each(ctx, st, func() { all = nil }, func(rows *sql.Rows) error {
		all = append(all, *new(T))
		return scan(rows, &all[len(all)-1])
	})
	return all, err
}

// Column runs a query of one column.
func Column[T any](ctx context.Context, c Conn, st Stmt) ([]T, error) {
	return Collect(ctx, c, st, func(rows *sql.Rows, value *T) error { return rows.Scan(value) })
}

// Prepare has the server check a statement with arguments, grants included,
// without running it.
func (c Conn) Prepare(ctx context.Context, st Stmt) error {
	return c.run(ctx, st, func(context.Context, target) (int64, error) { return 0, nil })
}

// tripwire is an argument that notes being read, which database/sql does only
// once it has a connection and a prepared statement. A write that fails before
// that, as on a full pool, is known not to have been applied.
type tripwire struct {
	arg  any
	read bool
}

func (t *tripwire) Value() (driver.Value, error) {
	t.read = true
	return t.arg, nil
}

// unsent marks the failure to get a connection.
type unsent struct{ error }

func (u unsent) Unwrap() error { return u.error }

func sent(args []any, err error) bool {
	if len(args) > 0 {
		if t, ok := args[0].(*tripwire); ok {
			return t.read
		}
	}
	return err == nil || !errors.As(err, new(unsent))
}

// final marks an error that is not to be retried, whatever its class.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// action does a statement's work, and returns the row count for the log.
type action func(context.Context, target) (int64, error)

func (c Conn) inside() bool { return c.tx != nil || c.session != nil }

func (c Conn) run(ctx context.Context, st Stmt, act action) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	use := Read
	if st.Writes {
		use = Solo
		if c.session != nil {
			c.session.wrote = true
		} else if len(st.Args) > 0 && c.pool.traits.Prepare {
			st.Args = append([]any{&tripwire{arg: st.Args[0]}}, st.Args[1:]...)
		}
	}
	if c.config == nil {
		ctx, cancel := c.Bounded(ctx)
		defer cancel()
		_, err := c.attempts(ctx, st, use, act)
		return err
	}
	return c.Traced(ctx, st, func(ctx context.Context, c Conn) (int64, error) { return c.attempts(ctx, st, use, act) })
}

func (c Conn) attempts(ctx context.Context, st Stmt, use Use, act action) (n int64, err error) {
	if c.slot == nil && !c.InTx() {
		if c, err = c.Reserve(ctx, use); err != nil {
			return 0, err
		}
		defer c.Release()
	}
	err = c.retry(ctx, func() (again bool, _ error) {
		n, err = c.send(ctx, st, act)
		return use == Read || (err != nil && c.Class(err) == fault.Stale), c.explain(ctx, err, use != Read && !c.inside() && sent(st.Args, err))
	})
	if err != nil && ctx.Err() != nil && c.MayWait() && !c.InTx() && sent(st.Args, err) && c.Class(err) == fault.Broken {
		wait := c.Abandoned
		if c.session != nil {
			wait = min(wait, time.Second)
		}
		c.pool.abandon(c.slot.use, wait)
	}
	return n, err
}
