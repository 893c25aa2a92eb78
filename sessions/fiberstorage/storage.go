// Package fiberstorage is a Fiber v3 Storage that any number of processes can
// share. It imports neither Fiber nor gorilla. Keys are stored only as hashes.
package fiberstorage

import (
	"context"
	"errors"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/sessions/internal/record"
)

// Storage is a fiber.Storage. It is safe for concurrent use.
//
// It tells a session from other values by its format, whatever its key. Fiber
// saves a session at the end of each request, with a Set that does not say
// whether it creates or updates. So deleting a session leaves a tombstone for a
// day, during which it cannot be saved again.
type Storage struct {
	// Lifetime is how long a session lasts from its login, or else from its first
	// save, however often it is used. With 0 it is 30 days, or Fiber's IdleTimeout
	// if that is longer. If negative, there is no limit. Change it before the
	// first request. It does not apply to other middleware's values.
	Lifetime time.Duration

	users      *inkanstore.Store
	values     *inkanstore.Store
	tombstones *inkanstore.Store
}

// New returns a Storage inside the namespace "sessions". To give each
// middleware its own, pass each a namespace of the store.
func New(store *inkanstore.Store) *Storage {
	users := record.Namespace(store)
	return &Storage{users: users, values: users.Namespace("fiber"), tombstones: users.Namespace("fiber_ended")}
}

// WithTx returns this Storage inside tx's transaction, so that, say,
// [Storage.LogoutEverywhere] commits together with a new password.
func (s *Storage) WithTx(tx *gorm.DB) *Storage {
	return &Storage{Lifetime: s.Lifetime, users: s.users.WithTx(tx), values: s.values.WithTx(tx), tombstones: s.tombstones.WithTx(tx)}
}

// GetWithContext returns a key's value, or nil if there is none. A session counts
// as none if its Lifetime is over, if its user was logged out everywhere, if it
// was saved under another cookie's name, or if its values no longer decode.
func (s *Storage) GetWithContext(ctx context.Context, key string) ([]byte, error) {
	var stored entry
	found, err := s.values.Get(ctx, record.Hash(key), &stored)
	// Only a miss that may be a session's is worth a look at the request's cookies.
	if err != nil || !isSession(stored.Value) && (found || !strings.Contains(key, keyMark)) {
		return stored.Value, err
	}
	return s.load(ctx, requestOf(ctx), key, stored)
}

// SetWithContext stores a value for ttl, or for ever if that is 0. As Fiber
// asks, an empty key or value is ignored. So is a session that has ended, and
// the reply then sets no cookie for it. A session that the request has not
// changed is only extended.
func (s *Storage) SetWithContext(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if key == "" || len(value) == 0 {
		return nil
	}
	if ttl > 0 {
		ttl = max(ttl, time.Millisecond) // it may be what is left of a longer one
	}
	if !isSession(value) {
		return s.values.Set(ctx, record.Hash(key), value, ttl)
	}
	r := requestOf(ctx)
	r.keepPrivate()
	inUse := r.twinsOf(key)[0]
	err := s.save(ctx, r, inUse.key, value, ttl)
	if err == nil {
		err = s.sendCookie(ctx, r, key, inUse)
	}
	if err != nil {
		r.correctCookie(key, func(string, string) string { return "" }) // it would overwrite a later login's
	}
	if errors.Is(err, errEnded) {
		return nil
	}
	return err
}

// DeleteWithContext deletes a key. A missing key is no error. A session is
// deleted even if ctx has ended, because that is a logout.
func (s *Storage) DeleteWithContext(ctx context.Context, key string) error {
	r := requestOf(ctx)
	for _, twin := range r.twinsOf(key) { // all, or another would take the ended one's place
		if err := s.delete(ctx, r, twin.key); err != nil {
			return err
		}
	}
	return nil
}

func (s *Storage) delete(ctx context.Context, r *request, key string) (err error) {
	lasting, cancel := record.ForLogout(ctx)
	defer cancel()
	stored, found := r.loaded[key]
	if !found {
		if found, err = s.values.Get(lasting, record.Hash(key), &stored); err != nil {
			return err
		}
	}
	if isSession(stored.Value) {
		return s.end(lasting, r, key)
	}
	r.renewed = r.renewed || !found // it may be a new session, which is not stored yet
	return s.values.Delete(ctx, record.Hash(key))
}

// ResetWithContext deletes every key of this Storage, and nothing else. A
// request that has loaded its session already does not bring it back.
func (s *Storage) ResetWithContext(ctx context.Context) error { return s.values.Clear(ctx) }

// Get is GetWithContext with no deadline.
func (s *Storage) Get(key string) ([]byte, error) { return s.GetWithContext(context.Background(), key) }

// Set is SetWithContext with no deadline.
func (s *Storage) Set(key string, value []byte, ttl time.Duration) error {
	return s.SetWithContext(context.Background(), key, value, ttl)
}

// Delete is DeleteWithContext with no context.
func (s *Storage) Delete(key string) error { return s.DeleteWithContext(context.Background(), key) }

// Reset is ResetWithContext with no deadline.
func (s *Storage) Reset() error { return s.ResetWithContext(context.Background()) }

// Close does nothing: the plugin and its pool are the app's to close.
func (s *Storage) Close() error { return nil }
