package inkanstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Edit is a key while the function of a [Typed.Update] has it.
type Edit[T any] struct {
	// Value is the key's value, or the zero value if there is none. It is stored
	// as the function leaves it.
	Value T
	// Found says whether the key is there.
	Found bool

	left time.Duration
	fate fate
}

// TTL returns the time that the key had left when it was read. That is 0 if it
// never expires, or is not there.
func (e *Edit[T]) TTL() time.Duration { return e.left }

// SetTTL gives the key a new TTL, from when it is stored. A ttl of 0 is no expiry.
func (e *Edit[T]) SetTTL(ttl time.Duration) { e.fate.ttl = &ttl }

// Delete has the key removed, in place of storing Value.
func (e *Edit[T]) Delete() { e.fate.remove = true }

// fate is what an Update does to its key, other than store the value.
type fate struct {
	ttl    *time.Duration
	remove bool
}

// Update is an atomic read-modify-write. It calls fn once with the key's value,
// stores the value that fn leaves, and returns it. If fn returns an error, nothing
// changes and Update returns that. A new key gets ttl and a live one keeps its
// TTL, unless fn calls [Edit.SetTTL] or [Edit.Delete].
//
// The key and a connection are held while fn runs, so fn should be quick. After
// ten seconds the server lets go, and Update fails.
func (t Typed[T]) Update(ctx context.Context, key string, ttl time.Duration, fn func(*Edit[T]) error) (T, error) {
	var edit Edit[T]
	err := t.update(ctx, key, &edit.Value, ttl, needs("Update", fn == nil), func(found bool, left time.Duration) (fate, error) {
		edit.Found, edit.left = found, left
		err := fn(&edit)
		return edit.fate, err
	})
	return unlessFailed(edit.Value, err), err
}

// Update is [Typed.Update] for a value in dest. It sets dest to the key's value,
// or to its zero value if there is none, calls fn once, and stores dest. A new key
// gets ttl, and a live one keeps its TTL.
func (s *Store) Update(ctx context.Context, key string, dest any, ttl time.Duration, fn func(found bool) error) error {
	invalid := needs("Update", fn == nil)
	if dest == nil {
		invalid = errors.New("inkanstore: Update needs a dest to store")
	}
	return s.update(ctx, key, dest, ttl, invalid, func(found bool, _ time.Duration) (fate, error) { return fate{}, fn(found) })
}

// update is both Updates. Invalid is what is wrong with their other arguments.
func (s *Store) update(
	ctx context.Context, key string, dest any, ttl time.Duration, invalid error,
	fn func(found bool, left time.Duration) (fate, error),
) error {
	_, err := s.onDest(ctx, "update", key, dest, ttl, func(c run.Conn, key string) (bool, error) {
		if err := errors.Join(ctx.Err(), invalid); err != nil {
			return false, err
		}
		var before []byte
		var change *engine.Change
		var took time.Duration
		decide := func(row engine.Entry) (*engine.Change, error) {
			if err := codec.Replace(row.Value, dest); err != nil {
				return nil, err
			}
			began := time.Now()
			fate, err := fn(row.Exists, row.Left)
			if took = time.Since(began); err != nil {
				return nil, err
			}
			return s.changeFor(c, engine.Change{Key: key, TTL: ttl, KeepTTL: row.Exists}, dest, fate)
		}
		err := s.view().Core.KV.Update(ctx, c, key, func(row engine.Entry) (_ *engine.Change, err error) {
			claimed := row.Claimed()
			if !row.Live() {
				row = engine.Entry{}
			}
			// A commit that is tried again must not run fn again.
			if change == nil {
				before = row.Value
				change, err = decide(row)
			} else if !bytes.Equal(row.Value, before) {
				err = errors.New("inkanstore: Update was rolled back, and the key has changed since; nothing was stored")
			}
			if err != nil || (change.Remove && !row.Exists && !claimed) {
				return nil, err
			}
			return change, nil
		})
		if err != nil && change != nil && took >= 10*time.Second && !c.InTx() {
			err = fmt.Errorf("inkanstore: Update's function took over ten seconds, so the key was let go: %w", err)
		}
		return true, err
	})
	return err
}

// changeFor completes an Update's change with what its function decided.
func (s *Store) changeFor(c run.Conn, change engine.Change, value any, f fate) (_ *engine.Change, err error) {
	if f.remove {
		return &engine.Change{Key: change.Key, Remove: true}, nil
	}
	if f.ttl != nil {
		change.TTL, change.KeepTTL = *f.ttl, false
	}
	if err = checkTTL(change.TTL); err == nil {
		change.Value, err = s.encode(c, value)
	}
	if err != nil {
		return nil, err
	}
	return &change, nil
}
