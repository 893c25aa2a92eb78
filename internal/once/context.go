package once

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"
)

var errCycle = errors.New("inkanstore: a function that loads a key has asked for that same key, and would wait for itself")

// scope is a load, as its loader's context carries it.
type scope struct {
	manager *Manager
	keys    []string
	outer   *scope
	ended   atomic.Bool // the context may outlive the load
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func enterLoad(ctx context.Context, m *Manager, wants []*want) (_ context.Context, ended func()) {
	s := &scope{manager: m, keys: keysOf(wants), outer: scopeOf(ctx)}
	slices.Sort(s.keys)
	return context.WithValue(ctx, scopeKey{}, s), func() { s.ended.Store(true) }
}

// checkCycle refuses a key that one of the loads which ctx is inside is loading.
func checkCycle(ctx context.Context, m *Manager, wants []*want) error {
	for s := scopeOf(ctx); s != nil; s = s.outer {
		loading := func(w *want) bool { _, found := slices.BinarySearch(s.keys, w.key); return found }
		if s.manager == m && !s.ended.Load() && slices.ContainsFunc(wants, loading) {
			return errCycle
		}
	}
	return nil
}

// ReadPrimary has dbresolver send the queries that carry a loader's context to the
// primary, unless they ask for a replica. What a replica gives may be from before
// an invalidation, and would be kept.
func ReadPrimary(db *gorm.DB) error {
	const name, asksForReplica = "inkanstore:read_primary", "gorm:db_resolver:read"
	route := func(db *gorm.DB) {
		if _, resolves := db.Plugins["gorm:db_resolver"]; !resolves || db.Statement.Context == nil || scopeOf(db.Statement.Context) == nil {
			return
		}
		if _, chosen := db.Statement.Settings.Load(asksForReplica); !chosen {
			dbresolver.Write.ModifyStatement(db.Statement)
		}
	}
	return errors.Join(
		db.Callback().Query().Before("gorm:query").Register(name, route),
		db.Callback().Row().Before("gorm:row").Register(name, route))
}
