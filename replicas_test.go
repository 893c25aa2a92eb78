package inkanstore_test

import (
	"database/sql"
	"os"
	"testing"

	driver "github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"
	"gorm.io/plugin/dbresolver"

	"github.com/inkanstore/inkanstore"
	"github.com/inkanstore/inkanstore/internal/testdb"
)

// A placement is the order in which an app registers dbresolver and the plugin.
type placement func(resolver, ours gorm.Plugin) []gorm.Plugin

func resolverFirst(resolver, ours gorm.Plugin) []gorm.Plugin { return []gorm.Plugin{resolver, ours} }
func resolverLast(resolver, ours gorm.Plugin) []gorm.Plugin  { return []gorm.Plugin{ours, resolver} }

// via names a database to dbresolver, with a pool that the test closes.
func (n *node) via(t testing.TB, dsn string) []gorm.Dialector {
	return []gorm.Dialector{overTCP.dialector(dsn, n.tap.pool(t, overTCP.name, dsn))}
}

// withReplica is a set-up whose replica never gets the plugin's tables, so that
// any statement which strays there fails.
func withReplica(name string, place placement) setup {
	return setup{
		name: name,
		database: func(t testing.TB) string {
			dsn := testdb.MySQL(t)
			pauseReplica(t, dsn)
			return dsn
		},
		plugins: func(t testing.TB, dsn string, n *node) []gorm.Plugin {
			return place(dbresolver.Register(dbresolver.Config{Replicas: n.via(t, onReplica(t, dsn))}), n.plugin)
		},
	}
}

// withOwnDatabase is a set-up that keeps the plugin's tables apart from the app's.
func withOwnDatabase(name string, place placement) setup {
	var own string
	return setup{
		name: name, lacks: []ability{appDatabase},
		database: func(t testing.TB) string {
			own = testdb.MySQL(t)
			return testdb.MySQL(t)
		},
		plugins: func(t testing.TB, _ string, n *node) []gorm.Plugin {
			return place(dbresolver.Register(dbresolver.Config{Sources: n.via(t, own)}, "inkan_store", "inkan_events", "inkan_locks"), n.plugin)
		},
	}
}

func replicaServer(t testing.TB) string {
	t.Helper()
	server := os.Getenv("INKAN_TEST_REPLICA_DSN")
	if server == "" {
		t.Skip("INKAN_TEST_REPLICA_DSN is not set; make test starts a replica")
	}
	return server
}

func parseDSN(t testing.TB, dsn string) *driver.Config {
	t.Helper()
	config, err := driver.ParseDSN(dsn)
	require.NoError(t, err)
	return config
}

// onReplica returns the DSN of the replica's copy of a database.
func onReplica(t testing.TB, dsn string) string {
	config := parseDSN(t, replicaServer(t))
	config.DBName = parseDSN(t, dsn).DBName
	return config.FormatDSN()
}

// pauseReplica lets the replica catch up with a database, then pauses it for the
// rest of the test. Tests that call it must not be parallel.
func pauseReplica(t testing.TB, dsn string) {
	t.Helper()
	replica := plainPool(t, replicaServer(t))
	if replicating(t, replica) {
		t.Cleanup(func() { execAll(t, replica, "START REPLICA SQL_THREAD") })
	}
	execAll(t, replica, "START REPLICA")
	defer execAll(t, replica, "STOP REPLICA SQL_THREAD")
	execAll(t, plainPool(t, dsn), "CREATE TABLE caught_up (id INT PRIMARY KEY)")
	// It may have all of an earlier run to apply, so only standing still is a failure.
	commits := func() (n int) {
		require.NoError(t, replica.QueryRow("SHOW GLOBAL STATUS LIKE 'Com_commit'").Scan(new(string), &n))
		return n
	}
	for caughtUp := false; !caughtUp; {
		before := commits()
		pollUntil(t, "the replica moves", func() bool {
			const query = "SELECT 1 FROM information_schema.tables WHERE table_schema = ? AND table_name = 'caught_up'"
			caughtUp = len(column[int](t, replica, query, parseDSN(t, dsn).DBName)) > 0
			return caughtUp || commits() > before+100
		})
	}
}

// replicating reports whether the thread that applies changes runs. One that does
// not is left so, or the replica would repeat the work of every other test.
func replicating(t testing.TB, replica *sql.DB) bool {
	const query = "SELECT 1 FROM information_schema.processlist WHERE user = 'system user' AND state NOT LIKE '%to send event%'"
	return len(column[int](t, replica, query)) > 0
}

func TestReportedDeleteThenGetMissesBesideALaggingReplica(t *testing.T) {
	f := plainMySQL.start(t).fixture(t, "inkan:")
	f.set("key", "stale", 0)
	lease := f.lock(f.store, "name")
	pauseReplica(t, f.site.dsn)
	f.NoError(f.db.Use(dbresolver.Register(dbresolver.Config{Replicas: f.via(t, onReplica(t, f.site.dsn))})))

	f.NoError(f.store.Delete(f.ctx, "key"))
	f.NoError(lease.Unlock(f.ctx))
	f.Equal(1, f.found(f.db.Table("inkan_store")), "the app's own reads go to the replica, which lags")
	f.no(f.store.Get(f.ctx, "key", nil))
	f.no(inkanstore.From(f.db.Clauses(dbresolver.Read)).Get(f.ctx, "key", nil))
	f.no(f.store.IsLocked(f.ctx, "name"))
	f.Zero(f.found(f.db.Model(&inkanstore.StoreEntry{})))

	onReplica := f.db.Clauses(dbresolver.Read).Begin()
	defer onReplica.Rollback()
	f.ErrorContains(f.store.WithTx(onReplica).Set(f.ctx, "key", 1, 0), "another database")
}

func TestTransactionOnAnotherDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	f := withOwnDatabase("", resolverFirst).start(t).fixture(t, "inkan:")
	f.ErrorContains(f.db.Transaction(func(tx *gorm.DB) error {
		return inkanstore.From(tx).Set(f.ctx, "key", 1, 0)
	}), "another database")
	f.ErrorContains(f.store.LockedTransaction(f.ctx, "name", func(*gorm.DB) error { return errApp }), "another database")
	f.misses("key")
	f.no(f.peer.IsLocked(f.ctx, "name"))
	f.NotContains(column[string](t, f.pool, "SHOW TABLES"), "inkan_store")
}

func TestBackgroundPoolOnAnotherDatabaseIsRefused(t *testing.T) {
	t.Parallel()
	other := inkanstore.WithBackgroundPool(plainPool(t, testdb.MySQL(t)))
	require.ErrorContains(t, use(t, testdb.MySQL(t), other), "another database")
}
