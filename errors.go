package inkanstore

import "github.com/inkanstore/inkanstore/internal/fault"

// Errors for [errors.Is]. A context's error matches too, and [errors.As] finds
// a *mysql.MySQLError, with each quoted part of its message replaced by '…', or
// a PostgreSQL driver's error, without its detail.
var (
	// ErrNotRegistered means that db.Use was not called with the plugin.
	ErrNotRegistered = fault.ErrNotRegistered
	// ErrClosed means that the plugin was closed.
	ErrClosed = fault.ErrClosed
	// ErrInvalidKey means that a key, channel, lock name, prefix or namespace
	// holds a NUL or invalid UTF-8, or that a lock name or namespace is empty.
	ErrInvalidKey = fault.ErrInvalidKey
	// ErrInvalidTTL means that a TTL is negative, under a millisecond or over ten years.
	ErrInvalidTTL = fault.ErrInvalidTTL
	// ErrTooLarge means that a value or message is over the limit. Nothing was sent.
	ErrTooLarge = fault.ErrTooLarge
	// ErrNotInteger means that Increment met a value that is no whole number.
	ErrNotInteger = fault.ErrNotInteger
	// ErrOverflow means that Increment's sum would not fit in an int64.
	ErrOverflow = fault.ErrOverflow
	// ErrLockTaken means that somebody else holds the lock, or is next in line for it.
	ErrLockTaken = fault.ErrLockTaken
	// ErrTimeout means that a wait for a lock ran out. The error also matches
	// [context.DeadlineExceeded].
	ErrTimeout = fault.ErrTimeout
	// ErrLockLost means that the lease no longer holds its lock.
	ErrLockLost = fault.ErrLockLost
	// ErrMessagesLost means that a subscription may have missed messages.
	ErrMessagesLost = fault.ErrMessagesLost
	// ErrInTransaction means that the call cannot be made inside a transaction.
	ErrInTransaction = fault.ErrInTransaction
	// ErrOutcomeUnknown means that a write was cut off, by a broken connection or
	// by its context, and may have been applied.
	ErrOutcomeUnknown = fault.ErrOutcomeUnknown
	// ErrSchema means that a table, column, index or grant is missing or wrong.
	ErrSchema = fault.ErrSchema
)
