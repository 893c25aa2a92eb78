package inkanstore_test

import (
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A setup is one way in which an app may have configured GORM.
type setup struct {
	name      string
	postgres  bool                    // or else MySQL, unless it lacks a server
	database  func(testing.TB) string // returns a DSN; the default is an empty database
	params    string
	driver    *sqlDriver
	config    gorm.Config
	debug     bool
	pool      int  // the most connections
	sharePool bool // a second pool would be another database
	// plugins returns what the app registers, in order, the node's own among them.
	plugins func(t testing.TB, dsn string, n *node) []gorm.Plugin
	lacks   []ability
}

// A site is a database with two plugins on it.
type site struct {
	setup
	dsn           string
	first, second *node
}

// A node is a pool with a plugin, as one process would have.
type node struct {
	db     *gorm.DB
	pool   *sql.DB
	plugin *inkanstore.Plugin
	store  *inkanstore.Store
	log    *transcript // what GORM's logger wrote
	spy    *spy
	tap    *tap
}

// order is a table of the app's own.
type order struct {
	ID   uint
	Item string
}

// empty returns the DSN of a new database on the set-up's server.
func (s setup) empty(t testing.TB) string { return pick(s.postgres, testdb.Postgres, testdb.MySQL)(t) }

func (s setup) start(t testing.TB) *site {
	t.Helper()
	if s.database == nil {
		s.database = s.empty
	}
	at := &site{setup: s, dsn: testdb.With(s.database(t), s.params)}
	at.first = at.connect(t)
	if !at.first.db.Migrator().HasTable(&order{}) {
		require.NoError(t, at.first.db.Migrator().CreateTable(&order{}))
	}
	// Only the sweep at the start runs, so that a test can look at expired rows.
	at.register(t, at.first, inkanstore.WithSweepInterval(long))
	at.second = at.connect(t)
	at.register(t, at.second, inkanstore.WithSweepInterval(0))
	return at
}

// connect opens the database, without the plugin.
func (s *site) connect(t testing.TB) *node {
	t.Helper()
	n, config, driver := &node{log: &transcript{}, spy: &spy{}, tap: &tap{}}, s.config, s.driver
	config.Logger = logger.New(n.log, logger.Config{LogLevel: logger.Warn})
	if driver == nil {
		driver = driverFor(s.dsn)
	}
	if s.sharePool && s.first != nil {
		n.pool = s.first.pool
	} else {
		n.pool = n.tap.pool(t, driver.name, s.dsn)
	}
	var err error
	if n.db, err = gorm.Open(driver.dialector(s.dsn, n.pool), &config); err != nil && strings.Contains(err.Error(), "requires cgo") {
		t.Skip("this driver needs cgo")
	}
	require.NoError(t, err)
	n.pool.SetMaxOpenConns(s.pool)
	n.pool.SetMaxIdleConns(8)
	require.NoError(t, n.spy.watch(n.db))
	return n
}

func (s *site) register(t testing.TB, n *node, opts ...inkanstore.Option) {
	t.Helper()
	n.plugin = inkanstore.New(opts...)
	plugins := []gorm.Plugin{n.plugin}
	if s.plugins != nil {
		plugins = s.plugins(t, s.dsn, n)
	}
	t.Cleanup(func() { require.NoError(t, n.plugin.Close()) })
	for _, plugin := range plugins {
		require.NoError(t, n.db.Use(plugin))
	}
	if s.debug {
		n.db = n.db.Debug()
	}
	n.store = inkanstore.From(n.db)
}

// home returns a handle on the primary of the database that has the plugin's tables.
func (n *node) home() *gorm.DB {
	return n.db.Table("inkan_store").Clauses(dbresolver.Write).Session(&gorm.Session{NewDB: true})
}

// A transcript collects lines from many goroutines.
type transcript struct {
	mu    sync.Mutex
	lines []string
}

func (l *transcript) Printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *transcript) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *transcript) String() string { return strings.Join(l.all(), "\n") }

// count returns how many lines match a pattern.
func (l *transcript) count(pattern string) int {
	match := regexp.MustCompile(pattern).MatchString
	return len(slices.DeleteFunc(l.all(), func(line string) bool { return !match(line) }))
}

func (l *transcript) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = nil
}

// A spy sees what a tracing plugin does: a statement for each call.
type spy struct{ transcript }

func (s *spy) watch(db *gorm.DB) error {
	return db.Callback().Raw().After("gorm:raw").Register("spy", func(db *gorm.DB) {
		s.Printf("%s -- %s %v", db.Statement.SQL.String(), db.Statement.Vars, db.Error)
	})
}

// plainPool opens a DSN without GORM, for as long as the test lasts.
func plainPool(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	pool, err := sql.Open(driverFor(dsn).name, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, pool.Close()) })
	return pool
}

func execAll(t testing.TB, pool *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := pool.Exec(statement)
		require.NoError(t, err, statement)
	}
}

// column returns what a query of one column selects.
func column[T any](t testing.TB, pool *sql.DB, query string, args ...any) (values []T) {
	t.Helper()
	rows, err := pool.Query(bind(pool, query), args...)
	require.NoError(t, err, query)
	defer rows.Close()
	for rows.Next() {
		var value T
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}

func isMariaDB(t testing.TB, dsn string) bool {
	t.Helper()
	return strings.Contains(column[string](t, plainPool(t, dsn), "SELECT VERSION()")[0], "MariaDB")
}
