// Package sqlite is the engine for every SQLite driver, none of which it imports.
//
// SQLite has one writer, so every write is the same short transaction: take the
// write lock, read the rows, let package engine decide, write them.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	gormschema "gorm.io/gorm/schema"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/fault"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

const (
	now = "strftime('%Y-%m-%d %H:%M:%f', 'now')"
	// later is NULL for an argument that is NULL.
	later = "strftime('%Y-%m-%d %H:%M:%f', 'now', (? / 1000000.0) || ' seconds')"
)

// between is the SQL for the microseconds from one time to another.
func between(from, to string) string {
	return "CAST(ROUND((julianday(" + to + ") - julianday(" + from + ")) * 86400000) AS INTEGER) * 1000"
}

// Engine implements [engine.Engine].
type Engine struct{}

// Traits implements [run.Dialect].
func (Engine) Traits() run.Traits { return run.Traits{Embedded: true, OneWriter: true} }

// Identity implements [run.Dialect].
func (Engine) Identity() string { return "SELECT file FROM pragma_database_list WHERE name = 'main'" }

// Scrub implements [run.Dialect]. SQLite's messages quote no data.
func (Engine) Scrub(err error) error { return err }

// Classify implements [run.Dialect]. All drivers pass on SQLite's own words.
func (Engine) Classify(err error) fault.Class {
	switch text := err.Error(); {
	case strings.Contains(text, "is deadlocked"):
		return fault.Busy
	case strings.Contains(text, "table is locked"), strings.Contains(text, "schema is locked"):
		return fault.TableBusy // the shared cache, where drivers may not wait at all
	case strings.Contains(text, "is locked"):
		return fault.Busy
	case strings.Contains(text, "constraint failed"):
		return fault.Refused
	}
	return fault.OfLink(err)
}

// Now implements [engine.Engine].
func (Engine) Now() string { return now }

// TimeAsText implements [engine.Engine].
func (Engine) TimeAsText(column string) string { return "CAST(" + column + " AS CHAR)" }

// Key implements [engine.Engine].
func (Engine) Key(key string) any { return key }

var script = run.Script{
	// SQLite waits for the writer in short slices, between which the context counts.
	Open: func(ctx context.Context, conn *sql.Conn) (string, error) {
		var usual int
		err := conn.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&usual)
		if err == nil {
			_, err = conn.ExecContext(ctx, "PRAGMA busy_timeout = 50")
		}
		return "PRAGMA busy_timeout = " + strconv.Itoa(usual), err
	},
	// A transaction that reads first fails without waiting if another has written since.
	Begin: "BEGIN IMMEDIATE",
}

// writing runs fn with the write lock, so that what it reads is the latest.
func writing(ctx context.Context, c run.Conn, table string, fn func(context.Context, run.Conn) error) error {
	if c.InTx() {
		if _, err := c.Exec(ctx, run.SQL("DELETE FROM "+table+" WHERE 0")); err != nil {
			return err
		}
	}
	return c.Tx(ctx, &script, fn)
}

// exec runs statements, all or none, and returns the rows that the last one changed.
func exec(ctx context.Context, c run.Conn, statements ...run.Stmt) (int64, error) {
	var result run.Result
	err := c.Tx(ctx, &script, func(ctx context.Context, c run.Conn) (err error) {
		for i := 0; i < len(statements) && err == nil; i++ {
			result, err = c.Exec(ctx, statements[i])
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return result.Affected, nil
}

// sweep runs statements, the last of which deletes up to MaxList rows, for as long
// as there is anything to find. That read comes first, so that an idle sweep
// does not take the write lock.
func sweep(ctx context.Context, c run.Conn, limit int64, find run.Stmt, statements ...run.Stmt) (deleted int64, err error) {
	more, err := c.Row(ctx, find, new(any))
	for more && deleted+engine.MaxList <= limit {
		var n int64
		n, err = exec(ctx, c, statements...)
		deleted, more = deleted+n, n == engine.MaxList
	}
	return deleted, err
}

// ColumnType implements [engine.Engine]. SQLite would store "12" in a varbinary
// as a number, and its drivers would shift a datetime into their own time zone.
func (Engine) ColumnType(field *gormschema.Field) string {
	if field.GORMDataType == gormschema.Int || field.GORMDataType == gormschema.Uint {
		return "integer"
	}
	return "text"
}

func (e Engine) define(field *gormschema.Field) string {
	return schema.Backticks.Define(field, e.ColumnType(field), "AUTOINCREMENT")
}

// DDL implements [engine.Engine].
func (e Engine) DDL(t *schema.Table) []string {
	statements := []string{schema.Backticks.Create(t, e.define)}
	for _, ix := range t.Indexes {
		statements = append(statements, schema.Backticks.CreateIndex(t, ix))
	}
	return statements
}

// SetUp implements [engine.Engine]. SQLite plans without hints, so of the
// indexes only the primary key is checked.
func (e Engine) SetUp(ctx context.Context, c run.Conn, t *schema.Table, mayCreate bool) (run.Limits, error) {
	limits := run.Limits{MaxPacket: math.MaxInt}
	create := func() error {
		var statements []run.Stmt
		for _, query := range e.DDL(t) {
			statements = append(statements, run.SQL(query))
		}
		_, err := exec(ctx, c, statements...)
		return err
	}
	if !mayCreate {
		create = nil
	}
	columns, err := t.Columns(ctx, c, run.SQL("SELECT name, type, NOT `notnull`, NOT `notnull` OR dflt_value IS NOT NULL, "+
		"pk > 0 AND lower(type) = 'integer' FROM pragma_table_info(?)", t.Name), create)
	if mayCreate && errors.Is(err, fault.ErrSchema) {
		err = errPrivateDatabase // another connection created it
	} else if err == nil {
		// A pool that happened to use one connection so far would lose the table under load.
		err = c.Apart(ctx, func(c run.Conn) error {
			found, err := c.Row(ctx, run.SQL("SELECT 1 FROM pragma_table_info(?) LIMIT 1", t.Name), new(int))
			if err == nil && !found {
				return errPrivateDatabase
			}
			return err
		})
	}
	if err != nil {
		return limits, err
	}
	key, err := run.Column[string](ctx, c, run.SQL("SELECT lower(name) FROM pragma_table_info(?) WHERE pk > 0", t.Name))
	if err == nil {
		err = t.Check(columns, func(f *gormschema.Field, col schema.Column) bool { return strings.EqualFold(col.Kind, e.ColumnType(f)) }, e.define)
	}
	if err == nil && !slices.Equal(key, []string{t.Primary.DBName}) {
		err = t.Problem("needs PRIMARY KEY (%s)", t.Primary.DBName)
	}
	return limits, err
}

var errPrivateDatabase = errors.New(`inkanstore: each connection has a SQLite database of its own, as with plain ":memory:"; ` +
	`open a file or "file::memory:?cache=shared", or call SetMaxOpenConns(1)`)
