// Package fault defines the plugin's sentinel errors, and the classes into
// which engines sort their drivers' errors.
package fault

import (
	"errors"
	"fmt"
)

// The sentinels, which the root package exports and documents.
var (
	ErrNotRegistered  = errors.New("inkanstore: plugin is not registered; call db.Use(inkanstore.New())")
	ErrClosed         = errors.New("inkanstore: plugin is closed")
	ErrInvalidKey     = errors.New("inkanstore: invalid key")
	ErrInvalidTTL     = errors.New("inkanstore: invalid TTL")
	ErrTooLarge       = errors.New("inkanstore: too large")
	ErrNotInteger     = errors.New("inkanstore: value is not a whole number")
	ErrOverflow       = errors.New("inkanstore: count does not fit in an int64")
	ErrLockTaken      = errors.New("inkanstore: lock is taken")
	ErrTimeout        = errors.New("inkanstore: timed out waiting for the lock")
	ErrLockLost       = errors.New("inkanstore: lock is no longer held")
	ErrMessagesLost   = errors.New("inkanstore: messages may have been lost")
	ErrInTransaction  = errors.New("inkanstore: not allowed inside a transaction")
	ErrOutcomeUnknown = errors.New("inkanstore: outcome unknown, the write may have been applied")
	ErrSchema         = errors.New("inkanstore: schema")
)

// Unknown marks err as having cut off a write that may have been applied.
func Unknown(err error) error { return fmt.Errorf("%w: %w", ErrOutcomeUnknown, err) }
