package run

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/group"
)

// Router finds the pool that holds each of a plugin's tables.
type Router struct {
	root       *gorm.DB
	first      *sql.DB // the pool that GORM opened
	background *sql.DB // nil to use the app's
	dialect    Dialect
	group      *group.Group
	pools      sync.Map // *sql.DB to *pool
}

// NewRouter returns the Router for the database that a plugin was given.
func NewRouter(db *gorm.DB, dialect Dialect, background *sql.DB, g *group.Group) (*Router, error) {
	if _, pinned := unwrap(db.Statement.ConnPool).(*sql.Conn); pinned || InTx(db) {
		return nil, errors.New("inkanstore: db.Use needs a connection pool, not a transaction or a single connection")
	}
	root := &gorm.DB{Config: db.Config}
	root.Statement = &gorm.Statement{DB: root, ConnPool: db.ConnPool, Context: context.Background()}
	first, err := root.DB()
	if err != nil {
		return nil, fmt.Errorf("inkanstore: db.Use needs a *sql.DB connection pool: %w", err)
	}
	return &Router{root: root.Session(&gorm.Session{NewDB: true}), first: first, background: background, dialect: dialect, group: g}, nil
}

// Close frees the sessions and prepared statements. The pools stay the app's.
func (r *Router) Close() {
	r.pools.Range(func(_, p any) bool {
		p.(*pool).close() //nolint:forcetypeassert // Nothing else is stored.
		return true
	})
}

func (r *Router) pool(db *sql.DB) *pool {
	p, ok := r.pools.Load(db)
	if !ok {
		p, _ = r.pools.LoadOrStore(db, newPool(db, r.dialect, r.group))
	}
	return p.(*pool) //nolint:forcetypeassert // Nothing else is stored.
}

// Outside returns a handle with db's settings, in no transaction.
func (r *Router) Outside(db *gorm.DB) *gorm.DB {
	outside := r.root.Session(&gorm.Session{NewDB: true, Context: context.Background()})
	*outside.Config = *db.Config
	outside.ConnPool = r.root.ConnPool
	return outside
}
