// Package mysql is the engine for MySQL 8 and later, and MariaDB 10.6 and later.
//
// A lone write is one statement, which reports its result through
// LAST_INSERT_ID. Anything more is a short transaction: lock and read the rows,
// let package engine decide, write them all, commit.
package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Pieces of SQL that many statements have.
const (
	now = "UTC_TIMESTAMP(3)"
	// later is NULL for an argument that is NULL.
	later = "(" + now + " + INTERVAL ? MICROSECOND)"
	// text goes through binary, so that the connection's charset converts nothing.
	// MariaDB would check a CAST against that charset.
	text = "CONVERT(CONVERT(? USING binary) USING utf8mb4)"
	// byKey keeps the optimizer from scanning a small table, and so waiting for
	// others' rows. It still scans if a statement reads only the key, so each that
	// locks has a condition on another column, if need be one that always holds.
	byKey = " FORCE INDEX (PRIMARY)"
)

// Engine implements [engine.Engine].
type Engine struct{}

// Traits implements [run.Dialect].
func (Engine) Traits() run.Traits { return run.Traits{Prepare: true} }

// Identity implements [run.Dialect].
func (Engine) Identity() string {
	return "SELECT CONCAT_WS(' ', @@hostname, @@port, @@server_id, HEX(@@datadir), HEX(DATABASE()))"
}

// Now implements [engine.Engine].
func (Engine) Now() string { return now }

// TimeAsText implements [engine.Engine].
func (Engine) TimeAsText(column string) string { return "CAST(" + column + " AS CHAR)" }

// Key implements [engine.Engine].
func (Engine) Key(key string) any { return key }

// assertNot returns SQL that is true, unless cond is: then it makes the whole
// statement fail. It does so by an overflow, which is an error in every sql_mode.
func assertNot(cond string) string { return "(9223372036854775807 + (" + cond + "))" }

// listing returns the statement head, then a list in brackets, then tail. The
// list's arguments follow before. It repeats the last item, so that a statement
// has few shapes to keep prepared.
func listing[T any](head string, list []T, tail string, before ...any) run.Stmt {
	n, args := len(list), engine.Args(list, before...)
	for _, size := range []int{1, 4, 16, 64, 256} {
		if n <= size {
			n = size
			break
		}
	}
	for len(args) < len(before)+n {
		args = append(args, args[len(args)-1])
	}
	return run.Stmt{SQL: head + " (" + engine.Repeat("?", n) + ")" + tail, Args: args, Keep: n <= 64}
}

// server is what differs between servers.
type server struct {
	scripts *scripts
	mariaDB bool
	// snapshots is set if it has MariaDB's innodb_snapshot_isolation.
	snapshots bool
	// noWaitRollsBack is set if a NOWAIT that fails ends the whole transaction.
	noWaitRollsBack bool
}

func serverOf(c run.Conn) server {
	if s, ok := c.Server.(server); ok {
		return s
	}
	return server{scripts: scriptsFor["transaction_isolation"]}
}

// latest makes a statement in the caller's transaction act on the latest row.
// MariaDB would otherwise fail it if the row has changed since the snapshot.
func latest(c run.Conn, st run.Stmt) run.Stmt {
	if c.InTx() && serverOf(c).snapshots {
		st.SQL = "SET STATEMENT innodb_snapshot_isolation = OFF FOR " + st.SQL
	}
	return st
}

func exec(ctx context.Context, c run.Conn, st run.Stmt) (run.Result, error) {
	return c.Exec(ctx, latest(c, st))
}

// scripts set up the plugin's own transactions. Those of hold wait for the app's
// function, and those of committed read nothing that may yet roll back.
type scripts struct{ brief, hold, committed run.Script }

// scriptsFor is by the name of the variable that has the isolation level.
var scriptsFor = map[string]*scripts{
	"transaction_isolation": newScripts("transaction_isolation"),
	"tx_isolation":          newScripts("tx_isolation"),
}

func newScripts(isolation string) *scripts {
	// With autocommit off, a transaction needs no BEGIN. READ UNCOMMITTED locks no
	// gaps, and lets a plain read see the rows of open transactions; every read that
	// decides a result takes a lock, and so sees only what has committed. The
	// timeouts have the server free the rows of a process that froze.
	open := func(idleSeconds int, level string) func(context.Context, *sql.Conn) (string, error) {
		set := fmt.Sprintf("SET @inkan_idle = @@wait_timeout, @inkan_read = @@net_read_timeout, @inkan_write = @@net_write_timeout, "+
			"@inkan_wait = @@innodb_lock_wait_timeout, @inkan_level = @@%[1]s, "+
			"SESSION wait_timeout = %[2]d, net_read_timeout = %[2]d, net_write_timeout = %[2]d, "+
			"innodb_lock_wait_timeout = 1, %[1]s = '%[3]s', autocommit = 0", isolation, idleSeconds, level)
		undo := "SET SESSION wait_timeout = @inkan_idle, net_read_timeout = @inkan_read, net_write_timeout = @inkan_write, " +
			"innodb_lock_wait_timeout = @inkan_wait, " + isolation + " = @inkan_level, autocommit = 1"
		return func(ctx context.Context, conn *sql.Conn) (string, error) {
			_, err := conn.ExecContext(ctx, set)
			return undo, err
		}
	}
	return &scripts{
		brief:     run.Script{Open: open(3, "READ-UNCOMMITTED")},
		hold:      run.Script{Open: open(10, "READ-UNCOMMITTED"), Abandon: 13 * time.Second},
		committed: run.Script{Open: open(3, "READ-COMMITTED")},
	}
}

// briefly runs fn in a transaction that waits for nothing but the server.
func briefly(ctx context.Context, c run.Conn, fn func(context.Context, run.Conn) error) error {
	return c.Tx(ctx, &serverOf(c).scripts.brief, fn)
}
