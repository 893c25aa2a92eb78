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

const (
	maxTTL = 3653 * 24 * time.Hour // ten years, with their leap days
	// packetOverhead is room in a statement for all but its value.
	packetOverhead = 1 << 10
)

// Store is a view of the plugin's keys, channels and locks: a prefix, a
// namespace, and perhaps a transaction. It is cheap to make, and safe for
// concurrent use, though a transaction takes one call at a time.
type Store struct {
	plugin *Plugin
	core   *core.Core
	db     *gorm.DB
	space  keys.Space
	err    error // from making the view; every call returns it
}

// From returns the Store of the plugin that is registered on db, or on the
// handle that db was derived from. If db is in a transaction, store calls and
// Publish are part of it. The handle's conditions, table, scopes and earlier
// error have no effect. Without the plugin, every method returns
// [ErrNotRegistered].
func From(db *gorm.DB) *Store {
	if db != nil && db.Config != nil {
		if p, ok := db.Plugins[pluginName].(*Plugin); ok {
			if c := p.core.Load(); c != nil {
				return (&Store{plugin: p, core: c, space: c.Space}).WithTx(db)
			}
		}
	}
	return &Store{}
}

// WithTx returns this view inside tx's transaction.
func (s *Store) WithTx(tx *gorm.DB) *Store {
	view := *s
	if view.db = tx; tx == nil && s.err == nil {
		view.err = fmt.Errorf("inkanstore: WithTx(nil): %w", gorm.ErrInvalidTransaction)
	} else if s.core != nil && s.err == nil {
		view.err = s.core.Tables[core.StoreTable].CheckHandle(tx)
	}
	return &view
}

// WithoutTx returns this view outside any transaction, for a write that must
// last even if the transaction rolls back. While that is open, a call needs a
// second connection, and on SQLite a write waits for it to end.
func (s *Store) WithoutTx() *Store {
	if s.core == nil || s.db == nil {
		return s
	}
	return s.WithTx(s.core.Router.Outside(s.db))
}

// WithPrefix returns this view under another prefix. Prefixes can meet: "app:"
// with "a:b" is the same key as "app:a:" with "b". To keep things apart, use
// [Store.Namespace].
func (s *Store) WithPrefix(prefix string) *Store { return s.in(s.space.WithPrefix(prefix)) }

// Namespace returns a view whose keys, channels and locks no other namespace
// can reach, not even its parent, whatever keys they use.
func (s *Store) Namespace(name string) *Store { return s.in(s.space.Namespace(name)) }

func (s *Store) in(space keys.Space, err error) *Store {
	view := *s
	if view.space = space; s.err == nil {
		view.err = err
	}
	return &view
}

// route checks that the view is usable, and finds where its statements go.
func (s *Store) route(ctx context.Context, t core.Table) (run.Conn, error) {
	switch {
	case s.core == nil:
		return run.Conn{}, ErrNotRegistered
	case s.plugin.closed.Load():
		return run.Conn{}, ErrClosed
	case s.err != nil:
		return run.Conn{}, s.err
	case s.db.DryRun:
		return run.Conn{}, gorm.ErrDryRunModeUnsupported
	}
	return s.core.Tables[t].Conn(ctx, s.db)
}

// do runs one operation, and tells the observer. fn reports whether it found,
// added or acquired what it was after.
func (s *Store) do(ctx context.Context, name string, t core.Table, fn func(run.Conn) (bool, error)) (ok bool, err error) {
	done := s.observe(ctx, name)
	c, err := s.route(ctx, t)
	if err == nil {
		ok, err = fn(c)
	}
	done(0, ok, err)
	return ok && err == nil, err
}

// onKey is do for one key, which fn gets in its stored form.
func (s *Store) onKey(ctx context.Context, name, key string, ttl time.Duration, fn func(c run.Conn, key string) (bool, error)) (bool, error) {
	return s.do(ctx, name, core.StoreTable, func(c run.Conn) (bool, error) {
		key, err := s.space.Encode("key", key)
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
	limit := min(s.plugin.config.MaxValue, c.MaxPacket-packetOverhead)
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

func checkTTL(ttl time.Duration) error {
	switch {
	case ttl < 0:
		return fmt.Errorf("%w: %v is negative", ErrInvalidTTL, ttl)
	case ttl > 0 && ttl < time.Millisecond:
		return fmt.Errorf("%w: %v is under a millisecond; a TTL is a time.Duration, such as time.Hour", ErrInvalidTTL, ttl)
	case ttl > maxTTL:
		return fmt.Errorf("%w: %v is over ten years", ErrInvalidTTL, ttl)
	}
	return nil
}
