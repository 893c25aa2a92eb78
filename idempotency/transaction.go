package idempotency

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
)

// Request identifies the work of a [Transaction].
type Request struct {
	// Caller is whose key it is, such as a user's id. It is required.
	Caller string
	// Key has 1 to 255 characters. [Key] reads it from an HTTP request.
	Key string
	// Payload is what is asked for, in any form that is the same on a retry. The
	// same key with another payload is [ErrMismatch]. Only its hash is stored.
	Payload []byte
}

// outcome is the stored form of a committed Transaction.
type outcome struct {
	Request string          `json:"request"`
	Result  json.RawMessage `json:"result"`
}

// Transaction is db.Transaction that commits once for each caller and key. The
// key, fn's result and the rows that fn writes commit together or not at all, so
// after any error or crash it is safe to call again.
//
// The result is stored as JSON, and comes back as that round-trips it, the first
// time too. One that would lose a field is an error that rolls back; see
// [WithLossyResults].
//
// Replayed says that the result is from an earlier call, and fn did not run.
// While an earlier call is running, the error is [ErrInProgress], at once. An
// error from fn rolls back, is returned, and leaves the key unused.
//
// db must not be in a transaction already. These keys are apart from those of
// [Keys.Middleware].
func Transaction[T any](
	ctx context.Context, keys *Keys, db *gorm.DB, req Request, fn func(tx *gorm.DB) (T, error),
) (result T, replayed bool, err error) {
	if keys == nil || db == nil || fn == nil {
		return result, false, errors.New("idempotency: Transaction needs keys, a db and a function, and one is nil")
	}
	if _, nested := db.Statement.ConnPool.(gorm.TxCommitter); nested {
		return result, false, fmt.Errorf("idempotency: Transaction begins its own: %w", inkanstore.ErrInTransaction)
	}
	t := transaction[T]{keys: keys, store: keys.store.Namespace("transactions"), request: digest(req.Payload)}
	if t.id, err = identify(req.Caller, req.Key); err != nil {
		return result, false, err
	}
	var saved outcome
	switch replayed, err = t.store.Get(ctx, t.id, &saved); {
	case err != nil:
	case replayed:
		err = t.open(saved)
	default:
		replayed, err = t.run(ctx, db, fn)
	}
	if err != nil {
		return result, false, err
	}
	return t.result, replayed, nil
}

type transaction[T any] struct {
	keys    *Keys
	store   *inkanstore.Store
	id      string
	request string
	result  T
}

// open takes the result from an outcome, if that is a sound one of this request.
func (t *transaction[T]) open(saved outcome) error {
	switch {
	case saved.Request == "" || saved.Result == nil:
		return errUnreadable
	case saved.Request != t.request:
		return ErrMismatch
	}
	return decodeResult(saved.Result, &t.result)
}

// run relies on the key's row to commit once. The lock is there so that a
// duplicate does not wait on that row.
func (t *transaction[T]) run(ctx context.Context, db *gorm.DB, fn func(*gorm.DB) (T, error)) (replayed bool, err error) {
	if plugin := core.Of(db); plugin != nil && plugin.Engine.Traits().OneWriter { // Lock would wait for the open transaction
		switch running, err := t.store.IsLocked(ctx, t.id); {
		case err != nil:
			return false, err
		case running:
			return false, ErrInProgress
		}
	}
	lease, err := t.keys.lock(ctx, t.store, t.id)
	if err != nil {
		return false, err
	}
	defer release(ctx, lease)

	err = db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		store, mine := t.store.WithTx(tx), outcome{Request: t.request}
		// The write comes before Guard's read, or SQLite would not wait its turn.
		var saved outcome
		added, err := store.AddOrGet(ctx, t.id, mine, t.keys.retention, &saved)
		if err != nil {
			return err
		}
		if replayed = !added; replayed {
			return t.open(saved)
		}
		if err := lease.Guard(tx); err != nil {
			return err
		}
		result, err := fn(tx)
		if err != nil {
			return err
		}
		if mine.Result, err = t.keys.encodeResult(&result); err != nil {
			return err
		}
		// Opened now, so that a result which no retry could decode does not commit.
		if err := t.open(mine); err != nil {
			return err
		}
		return store.Set(ctx, t.id, mine, t.keys.retention)
	})
	return replayed, err
}
