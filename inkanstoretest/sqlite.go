package inkanstoretest

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"gorm.io/driver/sqlite"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/core"
	"github.com/inkanstore/inkanstore/internal/run"
	"github.com/inkanstore/inkanstore/internal/sqlitedriver"
)

// Nothing has to survive a crash.
const sqliteSettings = "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF"

// NewSQLite returns an empty SQLite database with the plugin on it, for as long
// as the test lasts. The app's own tables may go in it too.
func NewSQLite(t testing.TB, opts ...inkanstore.Option) *gorm.DB {
	t.Helper()
	pool := sqlitedriver.Open(filepath.Join(t.TempDir(), "test.db"), sqliteSettings)
	db := connect(t, &sqlite.Dialector{Conn: pool})
	use(t, db, opts)
	return db
}

// Advance expires keys and leases as if d had passed. To a lease it is a pause
// of the whole process, so one that renews is lost too if d is past its TTL.
// Timeouts, contexts and time.Now are not affected.
//
// It works on any real database that has the plugin, not only on one from
// [NewSQLite], and ages every row of the plugin's tables there.
func Advance(t testing.TB, db *gorm.DB, d time.Duration) {
	t.Helper()
	plugin := core.Of(db)
	switch {
	case plugin == nil:
		must(t, "Advance", inkanstore.ErrNotRegistered)
	case run.InTx(db):
		must(t, "Advance", inkanstore.ErrInTransaction)
	case d < 0:
		t.Fatalf("inkanstoretest: Advance(%v): time only moves forward", d)
	}
	must(t, "Advance", plugin.Advance(context.Background(), d))
}

// connect opens a database whose pool is closed when the test ends.
func connect(t testing.TB, dialector gorm.Dialector) *gorm.DB {
	t.Helper()
	db, err := gorm.Open(dialector, &gorm.Config{Logger: logger.Discard})
	must(t, "opening the database", err)
	pool, err := db.DB()
	must(t, "opening the database", err)
	t.Cleanup(func() { _ = pool.Close() }) // a mock complains that this was not expected
	return db
}

// use registers a plugin that is closed when the test ends.
func use(t testing.TB, db *gorm.DB, opts []inkanstore.Option) {
	t.Helper()
	plugin := inkanstore.New(opts...)
	must(t, "db.Use", db.Use(plugin))
	t.Cleanup(func() { must(t, "closing the plugin", plugin.Close()) })
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("inkanstoretest: %s: %v", doing, err)
	}
}
