package run

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"

	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"
)

// Table routes the statements of one table.
type Table struct {
	router *Router
	name   string
	setUp  func(context.Context, Conn) (Limits, error)

	// last is where the latest call went. The background follows it, because it
	// cannot ask GORM, whose plugins the app may be registering at that moment.
	last    atomic.Pointer[Conn]
	ready   sync.Map      // *sql.DB to *Conn
	setting chan struct{} // held during setUp
	same    sync.Map      // pools that are known to reach the table's database
}

// Table returns the route for a table. setUp runs once on each pool that the
// table turns out to be in: dbresolver may be registered after the plugin.
func (r *Router) Table(name string, setUp func(context.Context, Conn) (Limits, error)) *Table {
	return &Table{router: r, name: name, setUp: setUp, setting: make(chan struct{}, 1)}
}

// Conn returns where a call on that handle goes: its transaction, or else the
// table's primary.
func (t *Table) Conn(ctx context.Context, db *gorm.DB) (Conn, error) {
	c, err := t.Primary(ctx, db.Config)
	if err != nil {
		return c, err
	}
	in := c
	if in.tx, err = transaction(db); in.tx == nil {
		return c, err
	}
	parent, _ := (&gorm.DB{Config: db.Config, Statement: &gorm.Statement{ConnPool: in.tx}}).DB()
	if parent == c.pool.db || parent == nil { // nil is a kind of transaction that does not tell
		return in, nil
	}
	in.pool = t.router.pool(parent)
	return in, t.checkSame(ctx, in, c,
		"the transaction is on another database; begin it there, with db.Table(name).Clauses(dbresolver.Write)")
}

// Primary returns the table's primary, outside any transaction.
func (t *Table) Primary(ctx context.Context, config *gorm.Config) (Conn, error) {
	db, err := t.resolve()
	if err != nil {
		return Conn{}, err
	}
	known := t.last.Load()
	if known == nil || known.pool.db != db {
		if known, err = t.open(ctx, db); err != nil {
			return Conn{}, err
		}
		t.last.Store(known)
	}
	c := *known
	c.config = config
	return c, nil
}

// Background returns the primary for statements that the app's logs and traces
// should not see. Primary must have succeeded before.
func (t *Table) Background() Conn {
	c := *t.last.Load()
	c.background = true
	if t.router.background != nil {
		c.pool = t.router.pool(t.router.background)
	}
	return c
}

// CheckHandle refuses a handle that dbresolver.Use points at another database
// than the table's. Its calls would otherwise reach another tenant's keys.
func (t *Table) CheckHandle(db *gorm.DB) error {
	const using = "gorm:db_resolver:using"
	choice, chosen := db.Statement.Clauses[using]
	if !chosen {
		return nil
	}
	picked, err := t.router.root.Table(t.name).Clauses(choice.Expression, dbresolver.Write).DB()
	if home, _ := t.resolve(); err == nil && picked != home {
		return fmt.Errorf("inkanstore: dbresolver.Use points this handle away from the database of table %s; "+
			"give each tenant a Namespace, or a *gorm.DB and a plugin of its own", t.name)
	}
	return err
}

func (t *Table) resolve() (*sql.DB, error) {
	root := t.router.root
	if _, ok := root.Plugins["gorm:db_resolver"]; !ok {
		return t.router.first, nil
	}
	// Table comes first: Clauses picks the pool at once.
	return root.Table(t.name).Clauses(dbresolver.Write).DB()
}

func (t *Table) open(ctx context.Context, db *sql.DB) (*Conn, error) {
	if known, ok := t.ready.Load(db); ok {
		return known.(*Conn), nil //nolint:forcetypeassert // Nothing else is stored.
	}
	select {
	case t.setting <- struct{}{}:
		defer func() { <-t.setting }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if _, ok := t.ready.Load(db); ok {
		return t.open(ctx, db)
	}
	c := &Conn{pool: t.router.pool(db), table: t.name, Limits: new(Limits)}
	limits, err := t.setUp(ctx, *c)
	if err != nil {
		return nil, err
	}
	c.Limits = &limits
	if extra := t.router.background; extra != nil && extra != db {
		other := Conn{pool: t.router.pool(extra), table: t.name, Limits: c.Limits}
		if err = t.checkSame(ctx, other, *c, "the background pool is on another database"); err == nil {
			_, err = t.setUp(ctx, other)
		}
		if err != nil {
			return nil, err
		}
	}
	t.ready.Store(db, c)
	return c, nil
}

// checkSame fails unless other reaches the same database as home. Two pools
// may well do, so the servers are asked, once.
func (t *Table) checkSame(ctx context.Context, other, home Conn, problem string) error {
	pair := [2]*sql.DB{other.pool.db, home.pool.db}
	query := t.router.dialect.Identity()
	if _, ok := t.same.Load(pair); ok || query == "" {
		return nil
	}
	var identities [2]string
	for i, c := range []Conn{other, home} {
		c.config = nil
		if _, err := c.Row(ctx, SQL(query), &identities[i]); err != nil {
			return err
		}
	}
	if identities[0] != identities[1] {
		return fmt.Errorf("inkanstore: cannot reach table %s: %s", t.name, problem)
	}
	t.same.Store(pair, true)
	return nil
}
