// Package run is the one place where statements run. It routes them to the
// primary, bounds the connections that they use, keeps them prepared, retries
// what is safe to retry, and shows GORM's loggers and tracers the SQL without
// its arguments.
package run

import (
	"time"

	"github.com/inkanstore/inkanstore/internal/fault"
)

// Dialect is what this package needs of an engine.
type Dialect interface {
	Traits() Traits
	// Classify sorts a driver's error, which is not nil.
	Classify(error) fault.Class
	// Scrub returns an error without the users' data that it quotes.
	Scrub(error) error
	// Identity is a query whose one text differs between any two databases, or
	// "" if they cannot be told apart.
	Identity() string
}

// Traits are the ways in which engines differ that shared code must allow for.
type Traits struct {
	// Prepare is set if statements with arguments must be prepared. With
	// interpolateParams, MySQL's driver would write the arguments into the SQL.
	Prepare bool
	// Embedded is set if the database is in this process. A write's outcome is
	// then always known. A statement is never interrupted, because that costs its
	// transaction and its connection, which may be an in-memory database.
	Embedded bool
	// OneWriter is set if the database runs one write at a time.
	OneWriter bool
	// OneConnection is set if a connection that is lost cannot be replaced.
	OneConnection bool
	// Cancels is set if a driver answers a context's end by asking the server to
	// cancel. One that does no more is deaf: on a silent link it goes on waiting.
	// Heedful is the type of the driver that is known not to be.
	Cancels bool
	Heedful string
}

// Limits is what an engine has found out about a table and its server.
type Limits struct {
	// MaxPacket is the largest statement, in bytes.
	MaxPacket int
	// ASCII is set if the table's text cannot hold all of Unicode.
	ASCII bool
	// LockWait is how long a call waits for a held row before it fails.
	LockWait time.Duration
	// Abandoned is how long a statement may go on waiting in the server after its
	// client has gone.
	Abandoned time.Duration
	// Qualify, unless it is nil, returns a statement's text as it is sent.
	Qualify func(query string) string
	// Server is for the engine's own use.
	Server any
}

// Stmt is one statement, ready to run.
type Stmt struct {
	// SQL holds no user data.
	SQL  string
	Args []any
	// Keep is set for the few small shapes that stay prepared on any connection
	// of the app's pool. A session keeps every shape for as long as it lasts.
	Keep bool
	// Quiet is set if a refusal is an answer, and no failure to log.
	Quiet bool
	// Writes is set for a statement that returns rows and is no mere read.
	Writes bool
}

// SQL returns a statement that is prepared for one use.
func SQL(query string, args ...any) Stmt { return Stmt{SQL: query, Args: args} }

// Kept returns a statement that stays prepared.
func Kept(query string, args ...any) Stmt { return Stmt{SQL: query, Args: args, Keep: true} }
