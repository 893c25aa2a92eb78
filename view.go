package inkanstore

import (
	"context"
	"fmt"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/codec"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/run"
)

// Store is a view of the plugin's keys, channels and locks: a prefix, a
// namespace, and perhaps a transaction. It is cheap to make, and safe for
// concurrent use, though a transaction takes one call at a time.
type Store core.Handle

func (s *Store) view() *core.View { return (*core.Handle)(s).View() }

// From returns the Store of the plugin that is registered on db, or on the
// handle that db was derived from. If db is in a transaction, store calls and
// Publish are part of it. The handle's conditions, table, scopes and earlier
// error have no effect. Without the plugin, every method returns
// [ErrNotRegistered].
func From(db *gorm.DB) *Store {
	var s Store
	if db != nil && db.Config != nil {
		if p, ok := db.Plugins[pluginName].(*Plugin); ok {
			if c := p.core.Load(); c != nil {
				*s.view() = core.View{Core: c, Space: c.Space}
				return s.WithTx(db)
			}
		}
	}
	return &s
}

// WithTx returns this view inside tx's transaction.
func (s *Store) WithTx(tx *gorm.DB) *Store {
	in := *s
	v := in.view()
	if v.DB = tx; tx == nil && v.Err == nil {
		v.Err = fmt.Errorf("inkanstore: WithTx(nil): %w", gorm.ErrInvalidTransaction)
	} else if v.Core != nil && v.Err == nil {
		v.Err = v.Core.Tables[core.StoreTable].CheckHandle(tx)
	}
	return &in
}

// WithoutTx returns this view outside any transaction, for a write that must
// last even if the transaction rolls back. While that is open, a call needs a
// second connection, and on SQLite a write waits for it to end.
func (s *Store) WithoutTx() *Store {
	if s.view().Core == nil || s.view().DB == nil {
		return s
	}
	return s.WithTx(s.view().Core.Router.Outside(s.view().DB))
}

// WithPrefix returns this view under another prefix. Prefixes can meet: "app:"
// with "a:b" is the same key as "app:a:" with "b". To keep things apart, use
// [Store.Namespace].
func (s *Store) WithPrefix(prefix string) *Store { return s.in(s.view().Space.WithPrefix(prefix)) }

// Namespace returns a view whose keys, channels and locks no other namespace
// can reach, not even its parent, whatever keys they use.
func (s *Store) Namespace(name string) *Store { return s.in(s.view().Space.Namespace(name)) }

func (s *Store) in(space keys.Space, err error) *Store {
	in := *s
	v := in.view()
	if v.Space = space; v.Err == nil {
		v.Err = err
	}
	return &in
}

// do runs one operation, and tells the observer. fn reports whether it found,
// added or acquired what it was after.
func (s *Store) do(ctx context.Context, name string, t core.Table, fn func(run.Conn) (bool, error)) (ok bool, err error) {
	done := s.view().Observe(ctx, name)
	c, err := s.view().Route(ctx, t)
	if err == nil {
		ok, err = fn(c)
	}
	done(0, ok, err)
	return ok && err == nil, err
}

// onKey is do for one key, which fn gets in its stored form.
func (s *Store) onKey(ctx context.Context, name, key string, ttl time.Duration, fn func(c run.Conn, key string) (bool, error)) (bool, error) {
	return s.do(ctx, name, core.StoreTable, func(c run.Conn) (bool, error) {
		key, err := s.view().Space.Encode("key", key)
		if err == nil {
			err = checkTTL(ttl)
		}
		if err != nil {
			return false, err
		}
		return fn(c, key)
	})
}

func (s *Store) encode(c run.Conn, value any) ([]byte, error) {
	limit := s.view().MaxValue(c)
	raw, err := codec.Encode(value, limit)
	if err == nil && c.ASCII {
		return codec.ToASCII(raw, limit)
	}
	return raw, err
}

// needs refuses a call whose function is missing.
func needs(call string, missing bool) error {
	if missing {
		return fmt.Errorf("inkanstore: %s needs a function, not nil", call)
	}
	return nil
}

var checkTTL = core.CheckTTL
