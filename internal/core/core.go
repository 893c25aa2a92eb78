// Package core is a plugin once it is registered: its engine, its tables, and
// the parts that work on them. The root package is its public face.
package core

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"gorm.io/gorm"

	"github.com/inkanstore/inkanstore/internal/engine"
	"github.com/inkanstore/inkanstore/internal/engine/mysql"
	"github.com/inkanstore/inkanstore/internal/engine/postgres"
	"github.com/inkanstore/inkanstore/internal/engine/sqlite"
	"github.com/inkanstore/inkanstore/internal/events"
	"github.com/inkanstore/inkanstore/internal/group"
	"github.com/inkanstore/inkanstore/internal/keys"
	"github.com/inkanstore/inkanstore/internal/kv"
	"github.com/inkanstore/inkanstore/internal/locks"
	"github.com/inkanstore/inkanstore/internal/once"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/schema"
)

// Table is an index into the arrays that have an element for each table.
type Table int

// The tables.
const (
	StoreTable Table = iota
	EventsTable
	LocksTable
	TableCount
)

// Config is what the root package's options set.
type Config struct {
	Tables                 [TableCount]string
	Prefix                 string
	AutoMigrate            bool
	Sweep, Poll, Retention time.Duration
	MaxValue               int
	Background             *sql.DB
	// Observer may be nil.
	Observer func(context.Context, Call)
	// Engine returns the engine for the name of a GORM dialector.
	Engine func(dialect string) (engine.Engine, error)
}

// EngineFor is the usual [Config.Engine].
func EngineFor(dialect string) (engine.Engine, error) {
	switch dialect {
	case "mysql":
		return mysql.Engine{}, nil
	case "postgres":
		return postgres.Engine{}, nil
	case "sqlite", "sqlite3":
		return sqlite.Engine{}, nil
	}
	return nil, fmt.Errorf("inkanstore: the %q dialect is not supported; use mysql (MySQL or MariaDB), postgres or sqlite", dialect)
}

// Core is one plugin's parts.
type Core struct {
	Config Config
	Engine engine.Engine
	Space  keys.Space
	Group  *group.Group
	Router *run.Router
	Tables [TableCount]*run.Table
	KV     *kv.Store
	Feed   *events.Feed
	Locks  *locks.Manager
	Once   *once.Manager
	// Local has a [Forgetter] for each cache that keeps values in this process.
	Local  sync.Map
	closed atomic.Bool
	parts  sync.Map // a name to its Part
}

// Forgetter keeps copies of stored values.
type Forgetter interface{ Forget() }

// Open creates the tables that are missing and checks them all, unless db is a
// dry run.
func Open(db *gorm.DB, config Config, space keys.Space, tables [TableCount]*schema.Table) (c *Core, err error) {
	log := db.Logger
	c = &Core{Config: config, Space: space, Group: group.New(func(task string, err error) {
		if config.Observer != nil {
			config.Observer(context.Background(), Call{Operation: task, Background: true, Err: err})
		} else {
			log.Error(context.Background(), "inkanstore: background %s failed: %v", task, err)
		}
	})}
	if c.Engine, err = config.Engine(db.Name()); err != nil {
		return nil, err
	}
	if c.Router, err = run.NewRouter(db, c.Engine, config.Background, c.Group); err != nil {
		return nil, err
	}
	for i, t := range tables {
		c.Tables[i] = c.Router.Table(t.Name, func(ctx context.Context, conn run.Conn) (run.Limits, error) {
			return c.Engine.SetUp(ctx, conn, t, config.AutoMigrate)
		})
	}
	c.KV = kv.New(c.Group, c.Engine.Store(tables[StoreTable].Name))
	c.Feed = events.New(c.Group, c.Engine.Events(tables[EventsTable].Name), c.Tables[EventsTable], config.Poll, config.Retention)
	c.Locks = locks.New(c.Group, c.Engine.Locks(tables[LocksTable].Name), c.Tables[LocksTable], config.Poll)
	c.Once = &once.Manager{KV: c.KV, Table: c.Tables[StoreTable], Locks: c.Locks, Group: c.Group, Poll: config.Poll}
	for i := 0; i < len(c.Tables) && !db.DryRun; i++ {
		if _, err := c.Tables[i].Primary(db.Statement.Context, nil); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Close ends the leases' contexts and the goroutines, and frees the connections.
func (c *Core) Close() {
	c.closed.Store(true)
	c.Locks.Close()
	c.Group.Close()
	c.Router.Close()
}

// Name implements [gorm.Plugin]. A Core is listed among a database's plugins so
// that this module's other packages can find it, with [Of].
func (*Core) Name() string { return "inkanstore:core" }

// Initialize implements [gorm.Plugin].
func (*Core) Initialize(*gorm.DB) error { return nil }

// Of returns the Core of the plugin on db, or nil.
func Of(db *gorm.DB) (c *Core) {
	c, _ = db.Plugins[c.Name()].(*Core)
	return c
}

// Advance ages keys, leases and parts by d. It moves the stored times back, since the
// database's clock cannot be moved forward. The holders learn first, as they
// would in real time.
func (c *Core) Advance(ctx context.Context, d time.Duration) error {
	c.Locks.Each(func(l *locks.Lease) { l.Age(d) })
	defer c.Local.Range(func(_, copies any) bool {
		copies.(Forgetter).Forget() //nolint:forcetypeassert // Nothing else is stored.
		return true
	})
	err := errors.Join(c.KV.Age(ctx, c.Tables[StoreTable].Background(), d), c.Locks.Age(ctx, c.Tables[LocksTable].Background(), d))
	c.eachPart(func(p Part) { err = errors.Join(err, p.Age(ctx, d)) })
	return err
}
