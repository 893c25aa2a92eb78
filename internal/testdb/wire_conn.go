package testdb

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

type contextConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
}

type wireConn struct {
	contextConn
	wire *Wire
	id   int64
	// skipped is a statement that the driver wants prepared first. Before has seen it.
	skipped string
}

// begin calls Before, and returns the function that calls After.
func (c *wireConn) begin(ctx context.Context, query string, args []driver.NamedValue) (end func(error) error, err error) {
	st := Statement{SQL: query, Conn: c.id}
	for _, arg := range args {
		st.Args = append(st.Args, arg.Value)
	}
	if c.wire.Before != nil && c.skipped != query {
		err = c.wire.Before(ctx, st)
	}
	c.skipped = ""
	return func(err error) error {
		if st.Err = err; errors.Is(err, driver.ErrSkip) {
			c.skipped = query
		} else if c.wire.After != nil {
			c.wire.After(ctx, st)
		}
		return err
	}, err
}

func (c *wireConn) run(ctx context.Context, query string, args []driver.NamedValue, send func() error) error {
	end, err := c.begin(ctx, query, args)
	if err == nil {
		err = send()
	}
	return end(err)
}

func (c *wireConn) read(ctx context.Context, query string, args []driver.NamedValue, send func() (driver.Rows, error)) (rows driver.Rows, _ error) {
	end, err := c.begin(ctx, query, args)
	if err == nil {
		rows, err = send()
	}
	if err != nil {
		return nil, end(err)
	}
	return &wireRows{Rows: rows, end: end}, nil
}

func (c *wireConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = c.run(ctx, query, args, func() error { result, err = c.contextConn.ExecContext(ctx, query, args); return err })
	return result, err
}

func (c *wireConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.read(ctx, query, args, func() (driver.Rows, error) { return c.contextConn.QueryContext(ctx, query, args) })
}

func (c *wireConn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	stmt, err := c.contextConn.PrepareContext(ctx, query)
	if err != nil {
		c.skipped = ""
		return nil, err
	}
	return wireStmt{stmt.(contextStmt), c, query}, nil //nolint:forcetypeassert // As its connection, it takes a context.
}

func (c *wireConn) BeginTx(ctx context.Context, opts driver.TxOptions) (tx driver.Tx, err error) {
	if err = c.run(ctx, "BEGIN", nil, func() error { tx, err = c.contextConn.BeginTx(ctx, opts); return err }); err != nil {
		return nil, err
	}
	return wireTx{tx, c}, nil
}

// The optional methods answer as database/sql would for a driver that lacks them.

func (c *wireConn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.contextConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *wireConn) ResetSession(ctx context.Context) error {
	if resetter, ok := c.contextConn.(driver.SessionResetter); ok {
		return resetter.ResetSession(ctx)
	}
	return nil
}

func (c *wireConn) IsValid() bool {
	validator, ok := c.contextConn.(driver.Validator)
	return !ok || validator.IsValid()
}

type contextStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

type wireStmt struct {
	contextStmt
	conn  *wireConn
	query string
}

func (s wireStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.conn.run(ctx, s.query, args, func() error { result, err = s.contextStmt.ExecContext(ctx, args); return err })
	return result, err
}

func (s wireStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.conn.read(ctx, s.query, args, func() (driver.Rows, error) { return s.contextStmt.QueryContext(ctx, args) })
}

type wireTx struct {
	tx   driver.Tx
	conn *wireConn
}

func (t wireTx) Commit() error { return t.conn.run(context.Background(), "COMMIT", nil, t.tx.Commit) }
func (t wireTx) Rollback() error {
	return t.conn.run(context.Background(), "ROLLBACK", nil, t.tx.Rollback)
}

type wireRows struct {
	driver.Rows
	end func(error) error
	err error
}

func (r *wireRows) Next(dest []driver.Value) error {
	err := r.Rows.Next(dest)
	if !errors.Is(err, io.EOF) {
		r.err = err
	}
	return err
}

func (r *wireRows) Close() error {
	err := r.Rows.Close()
	_ = r.end(errors.Join(r.err, err))
	return err
}

// GORM's migrator and scanner ask for the columns' types.

func (r *wireRows) ColumnTypeScanType(i int) reflect.Type {
	if rows, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return rows.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r *wireRows) ColumnTypeDatabaseTypeName(i int) string {
	if rows, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return rows.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r *wireRows) ColumnTypeLength(i int) (length int64, ok bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return rows.ColumnTypeLength(i)
	}
	return 0, false
}

func (r *wireRows) ColumnTypeNullable(i int) (nullable, ok bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return rows.ColumnTypeNullable(i)
	}
	return false, false
}

func (r *wireRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	if rows, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return rows.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
