// Package sqlitedriver is a database/sql driver for the databases of unit tests.
//
// Each published SQLite driver that needs no C compiler registers a name when it
// is imported, and a second one of that name panics. This one uses the same
// SQLite as they do and registers nothing, so an app may import any of them too.
// It reads a query's rows all at once.
package sqlitedriver

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
)

// Open returns a pool on the file at path. Each new connection first runs setup.
// Transactions begin as immediate, so that one which reads first waits for
// other writers and does not fail.
func Open(path, setup string) *sql.DB { return sql.OpenDB(connector{path, setup}) }

type connector struct{ path, setup string }

func (c connector) Driver() driver.Driver { return c }

func (c connector) Open(path string) (driver.Conn, error) {
	return connector{path, c.setup}.Connect(context.Background())
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	db, err := open(c.path)
	if err != nil {
		return nil, err
	}
	if _, err := db.run(ctx, c.setup, nil); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return conn{db}, nil
}

type conn struct{ *database }

func (c conn) Prepare(query string) (driver.Stmt, error) { return stmt{c.database, query}, nil }

func (c conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx takes any isolation level, as SQLite is always serializable.
func (c conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	begin := "BEGIN IMMEDIATE"
	if opts.ReadOnly {
		begin = "BEGIN"
	}
	_, err := c.run(ctx, begin, nil)
	return c, err
}

func (c conn) Commit() error {
	_, err := c.run(context.Background(), "COMMIT", nil)
	if err != nil {
		_ = c.Rollback() // a failed COMMIT may leave the transaction open
	}
	return err
}

func (c conn) Rollback() error {
	_, err := c.run(context.Background(), "ROLLBACK", nil)
	return err
}

// stmt is compiled each time that it runs.
type stmt struct {
	db    *database
	query string
}

func (stmt) Close() error  { return nil }
func (stmt) NumInput() int { return -1 }

// database/sql calls only the forms with a context.
func (stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }
func (stmt) Query([]driver.Value) (driver.Rows, error)  { return nil, errors.ErrUnsupported }

func (s stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.db.run(ctx, s.query, args)
}

func (s stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return s.db.run(ctx, s.query, args)
}

// result is all that a statement gave.
type result struct {
	names, types    []string
	rows            [][]driver.Value
	lastID, changed int64
}

func (r *result) LastInsertId() (int64, error)            { return r.lastID, nil }
func (r *result) RowsAffected() (int64, error)            { return r.changed, nil }
func (r *result) Columns() []string                       { return r.names }
func (r *result) ColumnTypeDatabaseTypeName(i int) string { return r.types[i] }
func (r *result) Close() error                            { return nil }

func (r *result) Next(dest []driver.Value) error {
	if len(r.rows) == 0 {
		return io.EOF
	}
	copy(dest, r.rows[0])
	r.rows = r.rows[1:]
	return nil
}
