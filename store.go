package inkanstore

import (
	"context"
	"time"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Get decodes a key's value into dest, as [encoding/json.Unmarshal] would. A
// nil dest only asks whether the key is there. JSON's null is a value, not a miss.
func (s *Store) Get(ctx context.Context, key string, dest any) (found bool, err error) {
	return s.onDest(ctx, "get", key, dest, 0, func(c run.Conn, key string) (bool, error) {
		value, err := s.view().Core.KV.Get(ctx, c, key)
		if value == nil {
			return false, err
		}
		return true, codec.Decode(value, dest)
	})
}

// Set stores value as JSON, and replaces the key's TTL too. A ttl of 0 is no expiry.
func (s *Store) Set(ctx context.Context, key string, value any, ttl time.Duration) error {
	_, err := s.write(ctx, "set", engine.Set, key, value, ttl)
	return err
}

// Add is Set for a key that is missing or expired. Of many at once, one wins.
func (s *Store) Add(ctx context.Context, key string, value any, ttl time.Duration) (added bool, err error) {
	return s.write(ctx, "add", engine.Add, key, value, ttl)
}

// AddOrGet is Add that, when the key is there already, decodes its value into existing.
func (s *Store) AddOrGet(ctx context.Context, key string, value any, ttl time.Duration, existing any) (added bool, err error) {
	return s.onDest(ctx, "add_or_get", key, existing, ttl, func(c run.Conn, key string) (bool, error) {
		raw, err := s.encode(c, value)
		if err != nil {
			return false, err
		}
		old, err := s.view().Core.KV.AddOrGet(ctx, c, &engine.Op{Kind: engine.Add, Key: key, Value: raw, TTL: ttl})
		if old == nil {
			return true, err
		}
		return false, codec.Decode(old, existing)
	})
}

// Replace is Set for a key that is there. It never brings back one that was
// deleted or has expired.
func (s *Store) Replace(ctx context.Context, key string, value any, ttl time.Duration) (replaced bool, err error) {
	return s.write(ctx, "replace", engine.Replace, key, value, ttl)
}

// Take gets and deletes a key. Of many at once, one gets the value, and the
// others' dest is untouched. If dest cannot hold the value, the key stays.
func (s *Store) Take(ctx context.Context, key string, dest any) (found bool, err error) {
	return s.onDest(ctx, "take", key, dest, 0, func(c run.Conn, key string) (bool, error) {
		var commit func()
		found, err := s.view().Core.KV.Take(ctx, c, key, func(value []byte) (err error) {
			commit, err = codec.Rehearse(value, dest)
			return err
		})
		if found {
			commit()
		}
		return found, err
	})
}

// Increment adds by to a count and returns the sum. A missing or expired key
// counts from 0 and gets ttl; a live one keeps its TTL. [ErrNotInteger] and
// [ErrOverflow] change nothing.
func (s *Store) Increment(ctx context.Context, key string, by int64, ttl time.Duration) (count int64, err error) {
	_, err = s.onKey(ctx, "increment", key, ttl, func(c run.Conn, key string) (_ bool, err error) {
		op := &engine.Op{Kind: engine.Increment, Key: key, By: by, TTL: ttl}
		if _, err = s.view().Core.KV.Write(ctx, c, op); err == nil {
			count = op.Count
		}
		return true, err
	})
	return count, err
}

// Delete removes keys, all or none. A missing key is no error.
func (s *Store) Delete(ctx context.Context, keys ...string) error {
	_, err := s.do(ctx, "delete", core.StoreTable, func(c run.Conn) (bool, error) {
		stored, err := s.encodeKeys(keys)
		if err != nil {
			return false, err
		}
		return true, s.view().Core.KV.Delete(ctx, c, stored)
	})
	return err
}

// TTL returns the time that a key has left on the database's clock, or 0 if it
// never expires.
func (s *Store) TTL(ctx context.Context, key string) (left time.Duration, found bool, err error) {
	found, err = s.onKey(ctx, "ttl", key, 0, func(c run.Conn, key string) (bool, error) {
		entries, err := s.view().Core.KV.Read(ctx, c, engine.TTL, key)
		if err != nil || !entries[0].Live() {
			return false, err
		}
		left = entries[0].Left
		return true, nil
	})
	return left, found, err
}

// Expire gives a key a new TTL, from now. A ttl of 0 is no expiry.
func (s *Store) Expire(ctx context.Context, key string, ttl time.Duration) (found bool, err error) {
	return s.onKey(ctx, "expire", key, ttl, func(c run.Conn, key string) (bool, error) {
		return s.view().Core.KV.Write(ctx, c, &engine.Op{Kind: engine.Expire, Key: key, TTL: ttl})
	})
}

// onDest is onKey for a call that decodes into dest.
func (s *Store) onDest(ctx context.Context, name, key string, dest any, ttl time.Duration, fn func(run.Conn, string) (bool, error)) (bool, error) {
	return s.onKey(ctx, name, key, ttl, func(c run.Conn, key string) (bool, error) {
		if err := codec.CheckDest(dest); err != nil {
			return false, err
		}
		return fn(c, key)
	})
}

// write is onKey for a call that stores value, and reports whether it did.
func (s *Store) write(ctx context.Context, name string, kind engine.Kind, key string, value any, ttl time.Duration) (bool, error) {
	return s.onKey(ctx, name, key, ttl, func(c run.Conn, key string) (bool, error) {
		raw, err := s.encode(c, value)
		if err != nil {
			return false, err
		}
		done, err := s.view().Core.KV.Write(ctx, c, &engine.Op{Kind: kind, Key: key, Value: raw, TTL: ttl})
		return done || kind == engine.Set, err
	})
}
