// Package postgres is the engine for PostgreSQL 14 and later, through pgx or
// lib/pq, neither of which it imports.
//
// A pooler may give each transaction another connection to the server. So this
// engine prepares nothing by name and changes no setting beyond a transaction.
// Lists are arrays, so each statement has one shape, which the driver may keep.
// An error would abort the caller's transaction, so none serves as an answer there.
//
// In this package's SQL, the names of tables and nothing else are in double
// quotes. Each is given its schema as it is sent; see [qualifier].
package postgres

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

const quotes schema.Quoter = `"`

// now is when the statement began, in UTC. PostgreSQL's now() is when the transaction did.
const now = "(statement_timestamp() AT TIME ZONE interval '0')::timestamp(3)"

// later is the SQL for some microseconds from now, or NULL if they are.
func later(micros string) string {
	return "(" + now + " + " + micros + "::bigint * interval '1 microsecond')"
}

// between is the SQL for the microseconds from one time to another.
func between(from, to string) string {
	return "(date_part('epoch', " + to + " - " + from + ") * 1000000)::bigint"
}

// oidOf is the SQL for a table's id. In a string literal, its schema's name could end the string.
func oidOf(table string) string {
	return "(SELECT typrelid FROM pg_type WHERE oid = pg_typeof(NULL::" + table + "))"
}

// Engine implements [engine.Engine].
type Engine struct{}

// Traits implements [run.Dialect]. The heedful driver is pgx's; lib/pq is deaf.
func (Engine) Traits() run.Traits { return run.Traits{Cancels: true, Heedful: "*stdlib.Driver"} }

// Identity implements [run.Dialect].
func (Engine) Identity() string {
	return "SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), current_database(), current_schema())"
}

// Now implements [engine.Engine].
func (Engine) Now() string { return now }

// TimeAsText implements [engine.Engine].
func (Engine) TimeAsText(column string) string {
	return "to_char(" + column + ", 'YYYY-MM-DD HH24:MI:SS.US')"
}

// Key implements [engine.Engine]. As text, a NUL would be refused and a backslash read as an escape.
func (Engine) Key(key string) any { return []byte(key) }

// How long a statement of the plugin's own waits for a lock. A row that is held
// is skipped, but nothing shows that an open transaction has inserted a key, and
// inserting it again waits.
const (
	glance   = "1ms"
	blink    = "5ms" // for calls that share no batch, and so wait one after another
	moment   = "25ms"
	patience = "1s"
)

// limitWait is SQL that is true, and sets lock_timeout to a parameter until the
// transaction ends. NULL leaves it as it is.
func limitWait(param string) string {
	return "(SELECT set_config('lock_timeout', COALESCE(" + param + "::text, current_setting('lock_timeout')), true)) <> ''"
}

// waitOf is the argument for limitWait.
func waitOf(c run.Conn) any {
	switch {
	case c.InTx():
		return nil
	case c.MayWait():
		return patience
	}
	return moment
}

// locking is a statement in both its forms, by whether it may wait for held rows.
type locking map[bool]string

// bothWays calls build with what follows a locking clause in each form.
func bothWays(build func(skip string) string) locking {
	return locking{true: build(""), false: build(" SKIP LOCKED")}
}

// begin starts a transaction whose rows the server frees if the process freezes.
func begin(idle string) string {
	return "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '" + patience + "'; " +
		"SET LOCAL idle_in_transaction_session_timeout = '" + idle + "'"
}

var (
	brief = run.Script{Begin: begin("3s")}
	// hold waits for the app's function.
	hold = run.Script{Begin: begin("10s"), Abandon: 13 * time.Second}
)

// briefly runs fn in a transaction that waits for nothing but the server.
func briefly(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	return c.Tx(ctx, &brief, fn)
}

// alone runs fn, which sends one write. That needs a transaction only where the
// default is above READ COMMITTED, at which a busy row would fail it again and again.
func alone(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	if s, _ := c.Server.(server); s.snapshots {
		return briefly(ctx, c, fn)
	}
	return fn(ctx, c)
}

// exec runs a write, and returns the number of rows that it changed.
func exec(ctx context.Context, c run.Conn, st run.Stmt) (int64, error) {
	var result run.Result
	if err := alone(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		result, err = c.Exec(ctx, st)
		return err
	}); err != nil {
		return 0, err
	}
	return result.Affected, nil
}

// collect runs a write that returns rows, through read.
func collect[T any](ctx context.Context, c run.Conn, st run.Stmt, read func(context.Context, run.Conn, run.Stmt) (T, error)) (result T, err error) {
	st.Writes = true
	err = alone(ctx, c, func(ctx context.Context, c run.Conn) (err error) {
		result, err = read(ctx, c, st)
		return err
	})
	return result, err
}

// returning runs a write that returns at most one row.
func returning(ctx context.Context, c run.Conn, st run.Stmt, dest ...any) (bool, error) {
	found, err := collect(ctx, c, st, func(ctx context.Context, c run.Conn, st run.Stmt) (bool, error) { return c.Row(ctx, st, dest...) })
	return found && err == nil, err
}
